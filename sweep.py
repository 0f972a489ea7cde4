"""python sweep.py --config=configs/mnist.py --variants=linear,clipped --seeds=5"""

from hyperjax.cli import launch

if __name__ == "__main__":
    launch.sweep()
