"""`python -m src.eval`, installed as `cassi-eval`."""

from cassi.cli.evaluate import main

if __name__ == "__main__":
    main()
