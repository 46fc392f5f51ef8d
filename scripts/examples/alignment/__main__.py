"""The demo's command line."""

from __future__ import annotations

import argparse
from pathlib import Path

from PIL import Image
from skimage.data import stereo_motorcycle

from scripts.examples.alignment.images import UnreadableImage, read_image, to_working_size


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/demo",
        description="Train a small network to align two images, export it to ONNX and validate it.",
    )
    parser.add_argument(
        "fixed", nargs="?", type=Path, help="an image file (default: a Middlebury stereo pair)"
    )
    parser.add_argument("moving", nargs="?", type=Path, help="the image to align with the first")
    parser.add_argument("--brief", action="store_true", help="train for a few steps only")
    parser.add_argument("--output", type=Path, default=Path("output"), help="default: output/")
    args = parser.parse_args()
    if args.fixed and not args.moving:
        parser.exit(2, "demo: name two images, FIXED and MOVING, or none\n")

    try:
        if args.fixed:
            images, disparity = map(read_image, (args.fixed, args.moving)), None
        else:
            left, right, disparity = stereo_motorcycle()
            images = map(Image.fromarray, (left, right))
        pair = to_working_size(*images)
        args.output.mkdir(parents=True, exist_ok=True)
    except (UnreadableImage, OSError) as error:
        parser.exit(2, f"demo: {error}\n")

    from scripts.examples.alignment.run import run  # only now, since importing torch takes seconds

    run(pair, disparity, steps=8 if args.brief else 80, output=args.output)


if __name__ == "__main__":
    main()
