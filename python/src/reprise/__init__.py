"""A client for `reprise serve`. `reprise.gym`, `reprise.trl` and `reprise.verl` need those packages."""

from reprise._api import (
    Observation,
    Outcome,
    RepriseError,
    Rollout,
    RolloutEpisode,
    Sample,
    Task,
    Tokens,
    TokenSequence,
    ToolCall,
)
from reprise._async import AsyncClient, AsyncEpisode
from reprise._reward import Reward
from reprise._sync import Client, Episode

__all__ = [
    "AsyncClient",
    "AsyncEpisode",
    "Client",
    "Episode",
    "Observation",
    "Outcome",
    "RepriseError",
    "Reward",
    "Rollout",
    "RolloutEpisode",
    "Sample",
    "Task",
    "TokenSequence",
    "Tokens",
    "ToolCall",
]
