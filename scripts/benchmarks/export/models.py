"""Real architectures, unchanged, at small configurations and with random weights."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
BATCH_AXIS = {0: "batch"}


class Architecture(NamedTuple):
    model: torch.nn.Module
    make_args: Callable[[int, int, int], tuple[Any, ...]]  # of batch, height and width
    dynamic_shapes: tuple[Any, ...]
    example: tuple[int, int, int] = (2, 64, 96)


class Predictions(torch.nn.Module):
    """A model of `transformers`, without the hidden states among its results."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names
        with torch.no_grad():  # several layers start at or near zero, which would hide the sampler
            for weight in model.parameters():
                scale = weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.05
                weight.add_(scale * torch.randn_like(weight))
            for layer in model.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.weight.uniform_(0.8, 1.2)

    def forward(self, image: Tensor, texts: tuple[Tensor, ...] = ()) -> list[Tensor]:
        result = self.model(image, *texts)
        return [result[name] for name in self.names]


def _images(n: int, h: int, w: int) -> Tensor:
    return torch.randn(n, 3, h, w)


def _transformers(
    kind: str,
    options: dict[str, Any],
    names: str = "logits pred_boxes",
    texts: Callable[[int], tuple[Tensor, ...]] | None = None,
) -> Architecture:
    import transformers

    layer = getattr(transformers, kind)
    model = Predictions(layer(layer.config_class(num_labels=3, **options)), names.split())
    if not texts:
        return Architecture(model, lambda *sizes: (_images(*sizes),), (IMAGE_AXES,))
    axes: Any = IMAGE_AXES, (BATCH_AXIS,) * len(texts(1))
    return Architecture(model, lambda *sizes: (_images(*sizes), texts(sizes[0])), axes)


def _resnet(*stages: int, kind: str = "resnet") -> dict[str, Any]:
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 32], "depths": [1] * 4}
    return {"model_type": kind, "out_indices": list(stages), **sizes}


def _hgnet(*stages: int) -> dict[str, Any]:
    return _resnet(*stages, kind="hgnet_v2") | {
        **{"stem_channels": [3, 8, 8], "stage_in_channels": [8, 8, 16, 32]},
        **{"stage_mid_channels": [8] * 4, "stage_out_channels": [8, 16, 32, 32]},
        **{"stage_num_blocks": [1] * 4, "stage_numb_of_layers": [1] * 4},
    }


def _swin(*stages: int) -> dict[str, Any]:
    sizes = {"embed_dim": 8, "depths": [2, 1, 1, 1], "num_heads": [1] * 4, "window_size": 2}
    return {"model_type": "swin", "out_indices": list(stages), **sizes}


_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_TEXT = _ENCODER | {"intermediate_size": 32, "vocab_size": 1100}
_DECODER = {"num_queries": 10, "decoder_layers": 2, "decoder_ffn_dim": 32}
_DETR = _DECODER | {
    **{"d_model": 32, "encoder_layers": 1, "encoder_ffn_dim": 32},
    **{"encoder_attention_heads": 2, "decoder_attention_heads": 2},
}
_HYBRID = _DETR | {
    **{"encoder_in_channels": [16, 32, 32], "encoder_hidden_dim": 32},
    **{"decoder_in_channels": [32] * 3, "backbone_config": _hgnet(2, 3, 4)},
}
_RT_DETR = _HYBRID | {"backbone_config": _resnet(2, 3, 4, kind="rt_detr_resnet")}
_LIGHT = _DECODER | {
    **{"d_model": 32, "group_detr": 2},
    **{"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2},
}
_VIT = _ENCODER | {"num_hidden_layers": 2, "out_indices": [1, 2], "patch_size": 8, "image_size": 64}
_MASKS = {
    **{"backbone_config": _swin(1, 2, 3, 4), "num_queries": 10, "num_attention_heads": 2},
    **{"encoder_layers": 1, "decoder_layers": 3, "hidden_dim": 32},
    **{"encoder_feedforward_dim": 32, "dim_feedforward": 32},
}
_SEGMENTS = "class_queries_logits masks_queries_logits"


def _phrases(n: int) -> tuple[Tensor, ...]:
    """Two phrases, each with a full stop, between BERT's marks for the start and the end."""
    tokens = torch.randint(200, 1000, (n, 7))
    tokens[:, [0, 3, 5, 6]] = torch.tensor([101, 1012, 1012, 102])
    return (tokens,)


def _classes_and_tasks(n: int) -> tuple[Tensor, ...]:
    classes, tasks = torch.randint(3, 1000, (2 * n, 4)), torch.randint(3, 1000, (n, 5))
    return classes, torch.ones_like(classes), tasks, torch.ones_like(tasks), torch.full((n,), 2)


def _grounding(kind: str) -> Architecture:
    options = {
        **{"backbone_config": _swin(2, 3, 4), "text_config": _TEXT | {"model_type": "bert"}},
        **{"max_text_len": 8},
    }
    return _transformers(kind, _DETR | options, texts=_phrases)


def _omdet_turbo() -> Architecture:
    text = _TEXT | {"model_type": "clip_text_model", "bos_token_id": 0, "eos_token_id": 2}
    options = {
        **{"backbone_config": _swin(2, 3, 4), "text_config": text, "num_queries": 10},
        **{"apply_layernorm_after_vision_backbone": False},  # which is for timm's layout
        **{"text_projection_in_dim": 32, "text_projection_out_dim": 16, "class_embed_dim": 16},
        **{"encoder_in_channels": [16, 32, 64], "vision_features_channels": [32] * 3},
        **{"encoder_hidden_dim": 32, "encoder_dim_feedforward": 32, "task_encoder_hidden_dim": 32},
        **{"decoder_hidden_dim": 32, "decoder_dim_feedforward": 32, "decoder_num_layers": 2},
    }
    names = "decoder_class_logits decoder_coord_logits"
    return _transformers("OmDetTurboForObjectDetection", options, names, _classes_and_tasks)


def _square(kind: str, options: dict[str, Any]) -> Architecture:
    return _transformers(kind, _LIGHT | options)._replace(example=(2, 64, 64))


_READING_ORDER = _ENCODER | {"intermediate_size": 32, "coordinate_size": 6, "shape_size": 4}

#: By its folder in `transformers.models`, each model whose attention `patch()` routes.
TRANSFORMERS: dict[str, Callable[[], Architecture]] = {
    "d_fine": partial(_transformers, "DFineForObjectDetection", _HYBRID),
    "deformable_detr": partial(
        _transformers,
        "DeformableDetrForObjectDetection",
        _DETR | {"backbone_config": _resnet(3, 4), "num_feature_levels": 2},
    ),
    "deimv2": partial(_transformers, "Deimv2ForObjectDetection", _HYBRID),
    "grounding_dino": partial(_grounding, "GroundingDinoForObjectDetection"),
    "lw_detr": partial(
        _square,
        "LwDetrForObjectDetection",
        {
            "backbone_config": _VIT | {"model_type": "lw_detr_vit", "window_block_indices": [0]},
            "projector_scale_factors": [2.0, 0.5],
        },
    ),
    "mask2former": partial(
        _transformers,
        "Mask2FormerForUniversalSegmentation",
        _MASKS | {"feature_size": 32, "mask_feature_size": 32},
        _SEGMENTS,
    ),
    "mm_grounding_dino": partial(_grounding, "MMGroundingDinoForObjectDetection"),
    "omdet_turbo": _omdet_turbo,
    "oneformer": partial(
        _transformers,
        "OneFormerForUniversalSegmentation",
        _MASKS | {"conv_dim": 32, "mask_dim": 32, "task_seq_len": 5, "query_dec_layers": 1},
        _SEGMENTS,
        lambda n: (torch.randint(9, (n, 5)),),
    ),
    "pp_doclayout_v2": partial(
        _transformers,
        "PPDocLayoutV2ForObjectDetection",
        _HYBRID
        | {"reading_order_config": _READING_ORDER}
        | {"class_thresholds": [0.3, 0.2, 0.3], "class_order": [2, 0, 1]},
        "logits pred_boxes order_logits",
    ),
    "pp_doclayout_v3": partial(
        _transformers,
        "PPDocLayoutV3ForObjectDetection",
        _HYBRID | {"backbone_config": _hgnet(1, 2, 3, 4), "x4_feat_dim": 8},
        "logits pred_boxes order_logits out_masks",
    ),
    "pp_doclayout_v4": partial(
        _transformers,
        "PPDocLayoutV4ForObjectDetection",
        {name: x for name, x in _HYBRID.items() if name != "d_model"} | {"hidden_size": 32},
        "logits pred_boxes relative_order_logits successor_order_logits",
    ),
    "rf_detr": partial(
        _square,
        "RfDetrForObjectDetection",
        {"backbone_config": _VIT | {"model_type": "rf_detr_dinov2", "num_windows": 2}},
    ),
    "rt_detr": partial(_transformers, "RTDetrForObjectDetection", _RT_DETR),
    "rt_detr_v2": partial(_transformers, "RTDetrV2ForObjectDetection", _RT_DETR),
}


def torchvision_raft() -> Architecture:
    from torchvision.models.optical_flow import raft_small

    class Flow(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.raft = raft_small()

        def forward(self, first: Tensor, second: Tensor) -> Any:
            return self.raft(first, second, num_flow_updates=2)[-1]

    def make_args(*sizes: int) -> tuple[Tensor, ...]:
        return _images(*sizes), _images(*sizes)

    return Architecture(Flow(), make_args, (IMAGE_AXES, IMAGE_AXES), (2, 128, 144))


def monai_warp() -> Architecture:
    from monai.networks.blocks import Warp

    def make_args(n: int, h: int, w: int) -> tuple[Tensor, ...]:
        return torch.randn(n, 1, h, w), torch.randn(n, 2, h, w)

    return Architecture(Warp(), make_args, (IMAGE_AXES, IMAGE_AXES))


def kornia_warp_affine() -> Architecture:
    from kornia.geometry.transform import warp_affine

    class WarpAffine(torch.nn.Module):
        def forward(self, image: Tensor, matrix: Tensor) -> Tensor:
            return warp_affine(image, matrix, (image.shape[2], image.shape[3]))

    def make_args(n: int, h: int, w: int) -> tuple[Tensor, ...]:
        return _images(n, h, w), torch.eye(2, 3) + 0.1 * torch.randn(n, 2, 3)

    return Architecture(WarpAffine(), make_args, (IMAGE_AXES, BATCH_AXIS))


ARCHITECTURES = {
    **{each.__name__: each for each in (monai_warp, kornia_warp_affine, torchvision_raft)},
    **TRANSFORMERS,
}
#: The code in a model for which no graph can stand, and which the refusal must name.
REFUSED = {"omdet_turbo": "tuple(input_ids[input_mask != 0].tolist())"}
