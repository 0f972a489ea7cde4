"""Evaluate a run, compare several, classify images, export a model, or measure δ of any features.

eval.py --workdir=DIR [--tasks=accuracy,attacks,ood,geometry] [--ood=NAME_OR_PATH,...]
eval.py --workdir=DIR,DIR,... [--output=DIR]
eval.py --workdir=DIR --predict=FILES_OR_FOLDER [--support=FOLDER]
eval.py --workdir=DIR --export=DIR
eval.py --features=FILE.npy
eval.py --pretrained=timm/resnet18.a1_in1k --data=NAME_OR_PATH
"""

from hyperjax.cli import launch

if __name__ == "__main__":
    launch.evaluate()
