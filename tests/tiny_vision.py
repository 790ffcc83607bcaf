"""Tiny real vision foundations with random weights."""

import json

import torch
import transformers
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from tests import tiny

LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TEMPLATE = (
    "{% for m in messages %}user : {% for c in m.content %}"
    "{{ c.text if c.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>{% endfor %}"
    "{{ ' the :' if add_generation_prompt else '' }}"
)
_CONVOLUTIONS = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
_CROPPING = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 20},
    "crop_size": {"height": 16, "width": 16},
}
_SQUEEZING = {"image_processor_type": "ViTImageProcessor", "size": 16}
_BY_SHARE = {"image_processor_type": "ConvNextImageProcessor", "size": 16, "crop_pct": 0.875}


def _save(model_class, config, folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model_class(config).save_pretrained(folder)
    return folder


def clip(folder):
    words = tiny.tokenizer()
    words.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.4, 0.5, 0.6]}')
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    config = transformers.CLIPConfig(
        text_config=LAYERS | ids | {"vocab_size": len(words), "max_position_embeddings": 20},
        vision_config=LAYERS | {"image_size": 12, "patch_size": 4},
        projection_dim=8,
    )
    return _save(transformers.CLIPModel, config, folder)


def idefics3(folder):
    """It cuts an image into at most 2 × 2 tiles and an overview, of four tokens each."""
    images = Idefics3ImageProcessorPil(
        size={"longest_edge": 16}, max_image_size={"longest_edge": 8}
    )
    words = tiny.tokenizer(seq2seq=True)
    words.add_tokens(["<global-img>", *(f"<row_{i}_col_{j}>" for i in "12" for j in "12")], True)
    processor = transformers.Idefics3Processor(images, words, 4, TEMPLATE)
    processor.save_pretrained(folder)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    text = {"vocab_size": len(words), "max_position_embeddings": 400, "initializer_range": 0.5}
    config = transformers.Idefics3Config(
        text_config=LAYERS | ids | text | {"model_type": "llama"},
        vision_config=LAYERS | {"image_size": 8, "patch_size": 2, "initializer_range": 0.5},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    return _save(transformers.Idefics3ForConditionalGeneration, config, folder)


def backbone(folder, kind):
    """Saved as the real one is: DINOv2 bare, ViT and ResNet under a classifier's head."""
    layers = LAYERS | {"image_size": 16, "patch_size": 4, "initializer_range": 0.5}
    model_class, settings, processor = {
        "dinov2": (transformers.AutoModel, layers, _CROPPING),
        "vit": (transformers.AutoModelForImageClassification, layers, _SQUEEZING),
        "resnet": (transformers.AutoModelForImageClassification, _CONVOLUTIONS, _BY_SHARE),
        "siglip": (
            transformers.AutoModel,
            {"vision_config": layers, "text_config": LAYERS},
            _SQUEEZING,
        ),
    }[kind]
    _save(model_class.from_config, transformers.AutoConfig.for_model(kind, **settings), folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
