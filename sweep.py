"""python sweep.py --config=configs/mnist.py --variants=linear,clipped --seeds=5"""

from hyperjax.cli.sweep import run

if __name__ == "__main__":
    run()
