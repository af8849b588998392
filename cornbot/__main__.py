"""`python -m cornbot`."""

from cornbot.cli import main

if __name__ == "__main__":
    main()
