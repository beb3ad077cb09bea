"""Runs a command on the stand-in GPUs, or on the real ones if the machine has any."""

import argparse
import os

from tests import stand_in

parser = argparse.ArgumentParser(prog="python -m tests.stand_in", description=__doc__)
parser.add_argument("--export", action="store_true", help="the command exports a package")
parser.add_argument("program")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
options = parser.parse_args()
added = stand_in.export_environment() if options.export else stand_in.environment()
os.execvpe(options.program, [options.program, *options.arguments], os.environ | added)
