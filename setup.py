"""Build with setuptools. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # hyperjax/configs is a link to configs/, which is how the configs reach the wheel.
    packages=find_packages(include=["hyperjax", "hyperjax.*"]),
    package_data={"": ["py.typed", "splits/*", "geometry.npz"]},
)
