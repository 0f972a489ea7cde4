"""python train.py --config=configs/cifar100.py [--workdir=DIR] [--config.KEY=VALUE ...]"""

from hyperjax.cli.train import run

if __name__ == "__main__":
    run()
