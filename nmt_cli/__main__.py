"""`python -m nmt_cli`, and `torchrun -m -- nmt_cli`."""

from nmt_cli.main import main

if __name__ == "__main__":
    main(prog_name="nmt")
