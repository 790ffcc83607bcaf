"""Has mypy check that each DataModule offers what its job asks for. Nothing imports this."""

from tensorcode.lightning.agent.data import AgentData
from tensorcode.lightning.chatbot.data import ChatData
from tensorcode.lightning.cognition.data import QuestionData
from tensorcode.lightning.ranker.data import FeedbackData, OutcomeData
from tensorcode.lightning.retrieval.data import RetrievalData
from tensorcode.lightning.scene.data import SceneData

from .agent import AgentDataModule
from .chat import ChatDataModule
from .feedback import FeedbackDataModule
from .outcomes import OutcomeDataModule
from .questions import QuestionDataModule
from .retrieval import RetrievalDataModule
from .scene import SceneDataModule

_agent: type[AgentData] = AgentDataModule
_chat: type[ChatData] = ChatDataModule
_feedback: type[FeedbackData] = FeedbackDataModule
_outcomes: type[OutcomeData] = OutcomeDataModule
_questions: type[QuestionData] = QuestionDataModule
_retrieval: type[RetrievalData] = RetrievalDataModule
_scene: type[SceneData] = SceneDataModule
