"""`python -m src.reconstruct`, installed as `cassi-reconstruct`."""

from cassi.cli.reconstruct import main

if __name__ == "__main__":
    main()
