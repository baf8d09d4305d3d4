"""Run the command as `python -m nmt_cli` or `torchrun -m -- nmt_cli`."""

from nmt_cli.main import run

if __name__ == "__main__":
    run()
