"""`python -m src.compare`: the same as `cassi-compare`."""

from cassi.cli.compare import main

if __name__ == "__main__":
    main()
