import copy
import os
import shutil

import pytest
import torch

from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import cache_root
from tensorcode.tools import Chatbot, Investigator
from tensorcode.tools.assembly import assemble
from tensorcode.tools.cognition import documents
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.stored_vectors import stored_vectors
from tests import tiny, tiny_chat
from tests.cognition import bootstrap, script
from tests.running import failure, run
from tests.stored import FOLDER

WHO = "Who leads the project?"


@pytest.fixture(scope="module")
def by_words(tmp_path_factory):
    """With no encoder, passages are found by their words, which a test can predict."""
    bot = bootstrap(tmp_path_factory.mktemp("words"), cognitive_policy=None)
    tool = Investigator.without_ranker()
    tool.take_parts_from(bot.investigator)
    bot.add_cognition(tool, {"max_records": 12})
    return bot


@pytest.fixture
def folder(tmp_path, monkeypatch):
    files = {
        "team/people.md": "# People\n\nAlice leads the project.\n\nThe cook is Eve.",
        "ports.TXT": "The API uses port 8080.",
        "scan.pdf": "Bob leads the project.",
        ".git/old.txt": "Bob leads the project.",
    }
    for name, text in files.items():
        (tmp_path / "notes" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "notes" / name).write_text(text, "utf-16" if "TXT" in name else "utf-8")
    script(monkeypatch, {f"{name} leads": name for name in ("Alice", "Bob", "Cy")})
    return tmp_path / "notes"


@pytest.fixture
def reader(by_words, folder):
    by_words.investigator.use_documents(folder)
    yield by_words
    by_words.investigator.use_documents(None)


def test_a_reply_cites_its_file_and_other_files_are_named(reader):
    (result,) = reader.answer_batch([WHO])
    (cited,) = result["citations"]
    assert (cited["source_id"], cited["text"]) == ("team/people.md", "Alice leads the project.")
    assert "'scan.pdf'" in reader.investigator.documents.summary()


def test_only_changed_passages_are_embedded_again(tool, folder):
    tool, path = copy.deepcopy(tool), folder / "team/people.md"
    assert [tool.use_documents(folder).embedded for _ in range(2)] == [3, 0]
    times = path.stat()
    path.write_text(path.read_text().replace("Eve", "Ida"))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    (folder / "ports.TXT").unlink()
    found = tool.use_documents(folder)
    texts = [hit.evidence.text for hit in found.memory.entries.values()]
    assert found.embedded == 1 and texts[1] == "People.\nThe cook is Ida."
    assert torch.allclose(found.memory.vectors, Embedder(tool).embed(texts), atol=1e-5)
    for stored in (cache_root() / "documents").iterdir():
        assert b"Alice" not in stored.read_bytes()
        stored.write_bytes(stored.read_bytes()[:-9])
    assert tool.use_documents(folder).embedded == 2
    with torch.no_grad():
        tool.rank.foundation.model.embeddings.word_embeddings.weight.mul_(-1)
    with pytest.raises(InputError, match="use_documents"):
        tool.new_cognitive_session().investigate(WHO)
    assert tool.use_documents(folder).embedded == 2


def test_vectors_stored_by_a_release_are_read(by_words, tmp_path):
    path = shutil.copy(FOLDER / "0.3.0" / "passage_vectors.safetensors", tmp_path)
    embedder, texts = Embedder(by_words.investigator), ["disk full", "network slow"]
    vectors, embedded = stored_vectors(path, texts, embedder)
    assert embedded == 0 and torch.allclose(vectors, embedder.embed(texts))


def test_an_update_in_the_next_passage_is_seen(reader, folder, monkeypatch):
    (folder / "team/people.md").write_text("Alice leads the project.\n\nThen Bob replaced her.")
    reader.investigator.use_documents(folder)
    script(monkeypatch, {"Later: Then": "Bob", "Alice leads": "Alice"})
    (result,) = reader.answer_batch([WHO])
    assert len(result["cognition"]["evidence"]) == 1
    assert [side["answer"] for side in result["abstention"]["sources"]] == ["Alice", "Bob"]


@pytest.mark.filterwarnings("ignore:The session is at")
def test_a_passage_stays_revised_or_removed_in_one_session(reader, tmp_path):
    session = reader.new_session()
    session(WHO)
    name = session.last_result["citations"][0]["evidence_id"]
    revision = {"evidence_id": name, "text": "Cy leads the project."}
    assert session({"question": WHO, "revisions": [revision]}) == "Cy"
    session({"question": WHO, "remove_evidence": [name]})
    for number in range(14):
        session({"question": WHO, "evidence": [{"source_id": f"{number}", "text": "a note"}]})
        assert session.last_result["abstention_enforced"]
    with pytest.raises(InputError, match=r"people\.md"):
        session.erase_evidence(name)
    assert reader.new_session()(WHO) == "Alice"


def test_a_saved_session_follows_a_changed_file(reader, folder, tmp_path):
    session = reader.new_session()
    session(WHO)
    session.save(tmp_path / "chat.json")
    (folder / "team/people.md").write_text("Bob leads the project.")
    reader.investigator.use_documents(folder)
    assert reader.new_session().load(tmp_path / "chat.json")(WHO) == "Bob"


def test_a_folder_that_cannot_be_read_is_refused_by_name(reader, folder, monkeypatch):
    use = reader.investigator.use_documents
    with pytest.raises(NotFoundError, match="absent"):
        use(folder / "absent")
    with pytest.raises(InputError, match="holds no text"):
        use(folder / "scan.pdf")
    monkeypatch.setattr(documents, "MAX_PASSAGES", 2)
    with pytest.raises(InputError, match="limit of 2 passages"):
        use(folder)
    (folder / "a.txt").write_bytes("café".encode("latin-1"))
    with pytest.raises(InputError, match=r"a\.txt is not UTF-8"):
        use(folder)
    assert len(reader.investigator.documents) == 3


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    writer, encoder = tiny.flan(folder / "flan"), tiny.encoder(folder / "encoder")
    verifier = tiny.deberta_nli(folder / "nli")
    return {"foundation": writer, "writer": writer, "retriever": encoder, "verifier": verifier}


def test_the_command_assembles_trained_parts(parts, folder, tmp_path, capsys, monkeypatch):
    trained = Investigator.from_foundation(parts["retriever"], architecture="cross").eval()
    trained.add_retrieval_encoder(parts["retriever"], query_prefix="why ", pooling="cls")
    trained.add_verifier(parts["verifier"])
    decoder = Chatbot.from_foundation(
        tiny_chat.chat_model(tmp_path / "d", "llama"), max_new_tokens=2
    )
    given = dict.fromkeys(
        ("retriever", "reranker", "verifier"), trained.save_pretrained(tmp_path / "t")
    )
    given |= dict.fromkeys(("foundation", "writer"), decoder.save_pretrained(tmp_path / "w"))
    settings = [f"{key}={value}" for key, value in given.items()]
    run("assemble", f"output={tmp_path / 'bot'}", "max_passages=2", *settings)
    assert "not empty" in failure(capsys, "assemble", f"output={tmp_path / 'bot'}", *settings)
    assert 'proposes "France"' in (tmp_path / "bot" / "README.md").read_text()

    monkeypatch.undo()
    monkeypatch.setattr(Embedder, "relevance", lambda _, cosines: torch.ones_like(cosines))
    bot = Chatbot.from_pretrained(tmp_path / "bot")
    passages = [
        hit.evidence for hit in bot.investigator.use_documents(folder).memory.entries.values()
    ]
    listed = [{"id": passage.id, "text": passage.text} for passage in passages]
    ranked = trained({"question": WHO, "hypotheses": listed})["candidates"]
    cosines = trained.episodic_encoder.scores([WHO], [passage.text for passage in passages])[0]
    expected = sorted(
        zip(ranked, cosines.tolist(), strict=True), key=lambda c: -c[0]["predicted_score"]
    )
    bot(WHO)
    hits = bot.last_result["cognition"]["retrieval"]
    assert [hit["evidence"]["id"] for hit in hits] == [c["id"] for c, _ in expected[:2]]
    assert [hit["score"] for hit in hits] == pytest.approx([c for _, c in expected[:2]], abs=1e-5)
    assert bot.is_decoder and len(bot.last_result["cognition"]["readings"]) == 2


def test_a_part_of_the_wrong_kind_is_refused(parts, tmp_path):
    bare = Investigator.without_ranker().save_pretrained(tmp_path)
    for name in ("retriever", "reranker", "verifier", "writer"):
        with pytest.raises(InputError, match=f"^{name}: "):
            assemble(**parts | {name: bare})
