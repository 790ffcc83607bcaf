import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


class Model:
    def __init__(self, folder: str, options: Any = None) -> None:
        self.session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
        self.labels = json.loads(Path(folder, "labels.json").read_bytes())
        self.thresholds = json.loads(Path(folder, "thresholds.json").read_bytes())
        self.steps = json.loads(Path(folder, "preprocessing.json").read_bytes())

    def __call__(self, images: list[str]) -> list[dict[str, Any]]:
        """Each is a path, or a base64 `data:` URL."""
        outputs = self.session.run(None, {"pixels": np.stack(list(map(self.pixels, images)))})
        return [
            {
                "selected_id": self.labels[probabilities.argmax()],
                "probabilities": probabilities,
                "confidence": float(confidence),
                "abstained": float(confidence) < self.thresholds["abstain_below"],
            }
            for probabilities, confidence in zip(*outputs, strict=True)
        ]

    def pixels(self, name: str) -> Any:
        """Bytes [channels, height, width]: upright, over white, scaled and cropped."""
        (height, width), short = self.steps["size"], self.steps["short_side"]
        is_url = name.startswith("data:")
        file = io.BytesIO(base64.b64decode(name.partition(",")[2])) if is_url else name
        with Image.open(file, formats=["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"]) as opened:
            opened.draft(None, (2 * max(height, width),) * 2)
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        size = (width, height)
        if short:
            long = min(short * max(image.size) // min(image.size), 64 * short)
            size = (short, long) if image.height > image.width else (long, short)
        image = image.convert("L" if self.steps["channels"] == 1 else "RGB")
        image = image.resize(size, Image.Resampling[self.steps["resample"].upper()])
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        pixels = np.asarray(image.crop((left, top, left + width, top + height)))
        return np.atleast_3d(pixels).transpose(2, 0, 1)
