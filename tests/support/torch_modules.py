"""Small models of common architectures, each with its inputs by name."""

from tests.support.optional import optional

torch, transformers = optional("torch"), optional("transformers")
nn = torch.nn

_SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 4}
_IDS = torch.randint(96, (2, 16), generator=torch.Generator().manual_seed(0))


def _image(side=32):
    return torch.randn(2, 3, side, side)


def mlp():
    layers = nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.Softmax(-1)
    return nn.Sequential(*layers), {"input": torch.randn(32, 64)}


def convnet():
    block = (
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 16, 3),
        nn.SiLU(),
    )
    return nn.Sequential(*block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)), {
        "input": _image()
    }


def encoder():
    return nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), {"src": torch.randn(2, 16, 64)}


def llama():
    config = transformers.LlamaConfig(**_SIZES, num_key_value_heads=2, use_cache=False)
    return transformers.LlamaForCausalLM(config), {"input_ids": _IDS}


def bert():
    return transformers.BertModel(transformers.BertConfig(**_SIZES)), {"input_ids": _IDS}


def gpt2():
    config = transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=2, n_head=4, use_cache=False)
    return transformers.GPT2LMHeadModel(config), {"input_ids": _IDS, "labels": _IDS.clone()}


def vit():
    config = transformers.ViTConfig(**_SIZES, image_size=32, patch_size=8)
    return transformers.ViTModel(config), {"pixel_values": _image()}


def t5():
    config = transformers.T5Config(vocab_size=96, d_model=64, d_kv=16, d_ff=128, num_layers=1, num_heads=4)
    inputs = {"input_ids": _IDS, "decoder_input_ids": _IDS.clone(), "use_cache": False}
    return transformers.T5ForConditionalGeneration(config), inputs


def whisper():
    sides = {"layers": 1, "attention_heads": 4, "ffn_dim": 128}
    both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sides.items()}
    config = transformers.WhisperConfig(
        vocab_size=96, pad_token_id=0, d_model=64, max_source_positions=16, **both
    )
    inputs = {"input_features": torch.randn(2, 80, 32), "decoder_input_ids": _IDS, "use_cache": False}
    return transformers.WhisperModel(config), inputs


def resnet():
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1])
    return transformers.ResNetModel(config), {"pixel_values": _image()}


def convnext():
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[16, 32], depths=[1, 1])
    return transformers.ConvNextModel(config), {"pixel_values": _image()}


def mobilenet():
    config = transformers.MobileNetV1Config(depth_multiplier=0.25, tf_padding=False)
    return transformers.MobileNetV1Model(config), {"pixel_values": _image(64)}


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], out_indices=[2]
    )
    sides = {"layers": 1, "attention_heads": 4, "ffn_dim": 128}
    both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sides.items()}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=64, num_queries=10, **both)
    return transformers.DetrForObjectDetection(config), {
        "pixel_values": _image(),
        "pixel_mask": torch.ones(2, 32, 32, dtype=torch.long),
    }


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.InstanceNorm2d(16))
        self.middle = nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear"))
        self.up, self.last = nn.ConvTranspose2d(32, 8, 4, 2, 1), nn.Conv2d(16, 2, 1)

    def forward(self, image):
        fine = self.first(image)
        coarse = self.down(fine)
        return self.last(torch.cat([fine, self.up(torch.cat([coarse, self.middle(coarse)], 1))], 1))


def unet():
    return UNet(), {"image": _image()}


MODULES = (mlp, convnet, encoder, llama, bert, gpt2, vit, t5, whisper, resnet, convnext, mobilenet)
