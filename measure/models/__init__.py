"""Models of different kinds with random weights, each as a function that runs one job.

They are built on the default device and need no network.
"""

from collections.abc import Callable

import torch

from . import audio, language, retrieval, science, training, vision
from .layers import Step

__all__ = ["MODELS", "Step"]


def spin() -> Step:
    """Counts two million cycles on one SM, so its time gives the clock that the card really runs at."""
    return lambda: torch.cuda._sleep(2_000_000)


MODELS: dict[str, Callable[[], Step]] = {
    "llm_decode": lambda: language.feed_forward(1),
    "llm_prefill": lambda: language.feed_forward(4096),
    "bert_b32": language.bert,
    "resnet50_b8": lambda: vision.classifier("resnet50", 8, 640),
    "vit_b16": vision.vit,
    "mobilenet_b64": lambda: vision.classifier("mobilenet_v2", 64, 224),
    "kv_decode_b16": language.kv_decode,
    "gpt_prefill": language.gpt_prefill,
    "unet_b8": vision.unet,
    "speech_b8": audio.speech,
    "convnext_b32": lambda: vision.classifier("convnext_tiny", 32, 224, channels_last=True),
    "vgg_fp32_b16": lambda: vision.classifier("vgg16", 16, 224, half=False),
    "recommender": retrieval.recommender,
    "llm_batch_256": lambda: language.feed_forward(256, 5120, 13824, 12),
    "lstm_b512": language.lstm,
    "experts": language.experts,
    "graph_network": science.graph_network,
    "fourier_b8": science.fourier,
    "video_b8": vision.video,
    "training_b16": training.language_training,
    "chat_int8_b32": language.chat,
    "mamba_b4": language.state_space,
    "swin_b32": lambda: vision.classifier("swin_t", 32, 224),
    "deeplab_b4": vision.segmentation,
    "vocoder_b8": audio.vocoder,
    "vector_search": retrieval.vector_search,
    "nerf": vision.radiance_field,
    "resnet_training_b32": training.classifier_training,
    "spin": spin,
}
