"""The five workloads on this server and its peers, side by side. The first run builds the peers.

python -m benchmarks.table --chart docs/speed.svg
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.compare import add_options, compare
from benchmarks.peers import Peers, running
from benchmarks.workloads import SMOL
from genai_serving.core.settings import ModelSettings
from genai_serving.prepare.cache import prepared_folder
from genai_serving.prepare.source import find_source
from tests.support.command import serving

COLOURS = ["#0b6bcb", "#8a8f98", "#b9bdc4", "#e0a458", "#5f6b7a", "#7fb285"]


def draw(speeds, servers, file):
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes, places, width = figure.subplots(), np.arange(len(speeds)), 0.8 / len(servers)
    for index, (server, heights) in enumerate(zip(servers, zip(*speeds.values(), strict=True), strict=True)):
        bars = axes.bar(places + index * width, heights, width, label=server, color=COLOURS[index])
        if index == 0:
            axes.bar_label(bars, fmt="%.2f")
    axes.set_xticks(places + (len(servers) - 1) * width / 2, speeds)
    axes.set_ylabel("Speed over the best peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/genai-serving-peers")
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="PEER", help="by its heading in the table"
    )
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's llama-server")
    parser.add_argument("--vllm", type=Path, help="a Python that has vLLM's CPU build")
    parser.add_argument("--chart", help="an SVG file to write")
    add_options(parser)
    options = parser.parse_args()

    settings = ModelSettings(model=options.model)
    peers = Peers(options.peers.absolute()).commands(
        find_source(settings, "cpu").absolute(), Path(options.model).name, options.ik, options.vllm
    )
    with ExitStack() as stack:
        # Prepared beforehand, as the peers' files are, so that the peak memory is that of serving.
        servers = {"genai-serving": stack.enter_context(serving(prepared_folder(settings)))[0]}
        servers |= {
            name: stack.enter_context(running(each))
            for name, each in peers.items()
            if name not in options.without
        }
        speeds = compare(servers, options.model, options)
    if options.chart:
        draw(speeds, servers, options.chart)


if __name__ == "__main__":
    main()
