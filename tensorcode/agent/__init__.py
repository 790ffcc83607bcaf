"""A GPT that calls tools, and the parts that it is made of."""

from tensorcode.agent.batching import AgentDataLoader
from tensorcode.agent.cache import KVCache
from tensorcode.agent.calls import ToolCall, format_call, parse_arguments, parse_call
from tensorcode.agent.generation import generate
from tensorcode.agent.gpt import GPTModel, sinusoidal_pe
from tensorcode.agent.loop import Agent
from tensorcode.agent.memory import Episode, EpisodicMemory
from tensorcode.agent.registry import Tool, ToolRegistry
from tensorcode.agent.schedulers import WarmupCosineScheduler, WarmupLinearScheduler
from tensorcode.agent.tokenizer import BOS, EOS, PAD, UNK, CharTokenizer

__all__ = [
    "BOS",
    "EOS",
    "PAD",
    "UNK",
    "Agent",
    "AgentDataLoader",
    "CharTokenizer",
    "Episode",
    "EpisodicMemory",
    "GPTModel",
    "KVCache",
    "Tool",
    "ToolCall",
    "ToolRegistry",
    "WarmupCosineScheduler",
    "WarmupLinearScheduler",
    "format_call",
    "generate",
    "parse_arguments",
    "parse_call",
    "sinusoidal_pe",
]
