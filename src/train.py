"""`python -m src.train`, installed as `cassi-train`."""

from cassi.cli.train import main

if __name__ == "__main__":
    main()
