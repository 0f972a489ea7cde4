"""Build with setuptools. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["hyperjax", "hyperjax.*"]),
    package_data={"": ["py.typed", "splits/*", "geometry.npz"]},
)
