import sys

from mlrl.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
