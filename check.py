"""python check.py [--config=configs/cifar100.py] [--workdir=DIR] [--config.KEY=VALUE ...]"""

from hyperjax.cli import launch

if __name__ == "__main__":
    launch.check()
