"""Models on which the inference of edges is measured. Its rules were written while looking at `SEEN`."""

from tests.support import torch_modules
from tests.support.optional import optional

torch, transformers = optional("torch"), optional("transformers")

_TEXT = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 3}
_TEXT |= {"num_attention_heads": 4, "pad_token_id": 0}
_IDS = {"input_ids": torch.randint(1, 96, (2, 12), generator=torch.Generator().manual_seed(0))}
_DECODER = _IDS | {"use_cache": False}
_IMAGE = {"pixel_values": torch.zeros(2, 3, 64, 64)}
_PATCHES = _TEXT | {"image_size": 64, "patch_size": 16}
_EAGER = {"attn_implementation": "eager"}


def _model(name, inputs, **settings):
    model = getattr(transformers, f"{name}Model")
    return lambda: (model(model.config_class(**settings)), inputs)


SEEN = {each.__name__: each for each in (*torch_modules.MODULES, torch_modules.unet)} | {
    "qwen2": _model("Qwen2", _DECODER, **_TEXT, num_key_value_heads=4),
    "qwen3": _model("Qwen3", _DECODER, **_TEXT, **_EAGER, num_key_value_heads=2, head_dim=16),
    "distilbert": _model("DistilBert", _IDS, dim=64, n_layers=3, n_heads=4, hidden_dim=160, **_EAGER),
    "clip": _model("CLIPVision", _IMAGE, **_PATCHES, **_EAGER),
    "mobilenet-v2": _model("MobileNetV2", _IMAGE, depth_multiplier=0.35, tf_padding=False),
    "resnet-deep": _model("ResNet", _IMAGE, embedding_size=16, hidden_sizes=[64, 128], depths=[3, 3]),
    "swin": _model(
        "Swin", _IMAGE, image_size=64, embed_dim=24, depths=[2, 2], num_heads=[2, 4], window_size=4
    ),
    "opt": _model("OPT", _DECODER, **_TEXT, ffn_dim=160, word_embed_proj_dim=64),
}
UNSEEN = {
    "gemma2": _model("Gemma2", _DECODER, **_TEXT, num_key_value_heads=2, head_dim=16),
    "phi3": _model("Phi3", _DECODER, **_TEXT),
    "gpt-neox": _model("GPTNeoX", _DECODER, **_TEXT),
    "olmo2": _model("Olmo2", _DECODER, **_TEXT),
    "roberta": _model("Roberta", _IDS, **_TEXT, **_EAGER),
    "albert": _model("Albert", _IDS, **_TEXT, embedding_size=32),
    "dinov2": _model("Dinov2", _IMAGE, **_PATCHES),
    "segformer": _model("Segformer", _IMAGE),
    "regnet": _model("RegNet", _IMAGE, hidden_sizes=[32, 64], depths=[2, 3], groups_width=16),
    "wav2vec2": _model("Wav2Vec2", {"input_values": torch.zeros(2, 4000)}, **_TEXT, conv_dim=[32] * 7),
}
