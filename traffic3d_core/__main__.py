"""`python -m traffic3d_core`, which is how torchrun starts the command."""

from traffic3d_core.cli.main import main

main()
