import json

import pytest
import torch
from lightning.pytorch import Trainer

from tensorcode.datamodules.retrieval import RetrievalDataModule
from tensorcode.lightning.contract import Start
from tensorcode.lightning.retrieval import RetrievalModule
from tensorcode.lightning.strategies.engine import StepEngine
from tensorcode.networks.batches import EXACT, Padding, to_device
from tensorcode.tools import Investigator
from tests import tiny
from tests.running import failure, read_jsonl, run, train, write_jsonl

WORDS = tiny.WORDS.split()


def triplets(count):
    """Each query's word is unrelated to its document's, so only training can pair them."""
    return [
        {
            "query": f"{WORDS[n % 6]} {n}",
            "positives": [f"{WORDS[6 + n % 6]} {WORDS[12 + n % 6]}"],
            "negatives": [f"x {'y ' * (n % 5)}"] * (n % 2),
        }
        for n in range(count)
    ]


def module_on(foundation, path, data_options=(), **options):
    data = RetrievalDataModule(path, path, **dict(data_options))
    module = RetrievalModule(RetrievalModule.build_tool(Start(str(foundation)), data), **options)
    module.use(data)
    return module


def step_gradient(module, padding=EXACT):
    """The gradient of the first step, read off a plain update of rate 1."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    before = torch.nn.utils.parameters_to_vector(parameters).detach()
    plan = module.data.plan_epoch(0)[0]
    module.trainer = Trainer(accelerator="cpu", gradient_clip_val=0, logger=False)
    module.history.to(module.device)
    optimizer = torch.optim.SGD(parameters, fused=True)
    engine = StepEngine(module, optimizer, graphs=module.device.type == "cuda")
    step = module.data.training_step(0, 1, padding, plan)
    for rate in (0.0, 0.0, 1.0):  # on a GPU: run, captured, replayed
        optimizer.param_groups[0]["lr"] = rate
        torch.manual_seed(0)
        loss = engine.accumulate(step, is_last=True).item()
        engine.update()
    return before - torch.nn.utils.parameters_to_vector(parameters).detach(), loss


@pytest.mark.parametrize("loss", ["contrastive", "triplet"])
@pytest.mark.parametrize(("micro", "static"), [(2, False), (None, True), (3, True)])
def test_pieces_and_padding_leave_the_gradient_alone(tiny_bert, tmp_path, loss, micro, static):
    path = write_jsonl(tmp_path / "pairs.jsonl", triplets(11))
    whole = step_gradient(module_on(tiny_bert, path, loss=loss).eval())
    module = module_on(tiny_bert, path, {"micro_batch_size": micro}, loss=loss).eval()
    assert whole[0].norm() > 0.01
    torch.testing.assert_close(step_gradient(module, Padding(static)), whole, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_cached_pieces_meet_the_same_dropout_twice(tiny_bert, tmp_path, device):
    path = write_jsonl(tmp_path / "pairs.jsonl", triplets(8))
    module = module_on(tiny_bert, path, {"micro_batch_size": 3}).to(device).train()
    padding = Padding(static=True)
    step = module.data.training_step(0, 1, padding, module.data.plan_epoch(0)[0])
    targets, *packs = (to_device(batch, module.device) for batch in step.batches)
    torch.manual_seed(0)
    vectors = torch.zeros(25, 16, device=device)
    for pack in packs:
        vectors[pack["slots"]] = module.embed(pack)
    loss = module.loss_of_vectors(vectors, targets).mean()
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    plain = torch.autograd.grad(loss, trained, materialize_grads=True)
    expected = torch.nn.utils.parameters_to_vector(plain), loss.item()
    del loss, vectors  # a live autograd graph ties the weights to this stream, and spoils a capture
    torch.testing.assert_close(step_gradient(module, padding), expected, atol=1e-4, rtol=1e-3)


def test_the_job_has_the_tools_own_loss_and_gradient(tiny_bert, tmp_path):
    rows = triplets(6)
    module = module_on(tiny_bert, write_jsonl(tmp_path / "pairs.jsonl", rows)).eval()
    documents = sorted({text for row in rows for text in row["positives"] + row["negatives"]})
    tool = RetrievalModule.build_tool(Start(str(tiny_bert)), RetrievalDataModule()).eval()
    loss = tool.retrieval_loss(
        {"queries": [row["query"] for row in rows], "documents": documents},
        [[text in row["positives"] for text in documents] for row in rows],
    )
    loss.backward()
    assert step_gradient(module)[1] == pytest.approx(loss.item(), abs=1e-5)
    module.finish()
    table = tool.episodic_encoder.encode.module.model.get_input_embeddings().weight
    trained = module.model.get_input_embeddings().weight
    torch.testing.assert_close(trained, table - table.grad, atol=1e-4, rtol=1e-3)


def test_mined_negatives_are_the_nearest_documents_that_are_not_positives(tiny_bert, tmp_path):
    rows = triplets(6)
    path = write_jsonl(tmp_path / "pairs.jsonl", rows)
    module = module_on(tiny_bert, path, {"negatives": 2}, mine=2, mining_margin=None)
    corpus = module.data.judgements["train"].corpus
    texts = [corpus.text(index) for index in range(len(corpus))]
    scores = module.encoder.embed([r["query"] for r in rows]) @ module.encoder.embed(texts).T
    for row, mined, order in zip(rows, module.data.mined, (-scores).argsort(), strict=True):
        assert list(mined) == [i for i in order.tolist() if texts[i] not in row["positives"]][:2]
    for row, _, *drawn in module.data.plan_epoch(0)[0]:
        allowed = [*map(corpus.text, module.data.mined[row]), *rows[row]["negatives"]]
        assert {texts[index] for index in drawn} <= set(allowed)


@pytest.fixture(scope="module")
def trained(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    record = train(
        folder / "run",
        "tool=retrieval",
        f"foundation={tiny_bert}",
        f"data.train={write_jsonl(folder / 'train.jsonl', triplets(80)[20:])}",
        f"data.test={write_jsonl(folder / 'test.jsonl', triplets(20))}",
        *["batch_size=12", "optimizer.lr=0.01", "trainer.max_epochs=8", "trainer.precision=32"],
        *["model.max_tokens=8", "sentence_transformer=true"],
    )
    return folder, record


def test_a_run_learns_and_says_what_it_trained(trained):
    folder, record = trained
    assert record["metrics"]["test"]["ndcg_at_10"] > 0.9
    assert record["baselines"]["untrained"]["ndcg_at_10"] < 0.7
    assert record["baselines"]["bm25"]["accuracy"] == 0
    assert record["data"]["test"]["documents_searched"] == 11
    assert 5 < record["negatives_per_query"] <= 10
    assert "trained only the retrieval encoder" in (folder / "run/artifact/README.md").read_text()


def test_evaluate_and_predict_agree_with_the_run(trained):
    folder, record = trained
    artifact, test = f"artifact={folder}/run/artifact", folder / "test.jsonl"
    run("evaluate", artifact, f"data.test={test}", f"output_dir={folder}/again")
    again = json.loads((folder / "again/evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(record["metrics"]["test"], abs=1e-4)
    run("predict", artifact, f"input={test}", f"output={folder}/out.jsonl")
    predictions = read_jsonl(folder / "out.jsonl")
    assert [p["ranking"][0]["index"] for p in predictions] == [0] * 20
    assert len(predictions[0]["embedding"]) == 16


def test_sentence_transformers_gives_the_same_embeddings(trained):
    library = pytest.importorskip("sentence_transformers")
    texts, folder = ["Why did the DISK fail?", "network slow " * 20], trained[0] / "run"
    theirs = library.SentenceTransformer(str(folder / "sentence_transformer"), device="cpu")
    ours = Investigator.from_pretrained(folder / "artifact").episodic_encoder.embed(texts)
    torch.testing.assert_close(theirs.encode(texts, convert_to_tensor=True), ours)


def test_pairs_that_all_share_a_document_are_refused(tiny_bert, tmp_path, capsys):
    path = write_jsonl(tmp_path / "a.jsonl", [{"query": w, "positive": "disk"} for w in WORDS])
    settings = "tool=retrieval", f"foundation={tiny_bert}", f"data.train={path}"
    assert "told apart" in failure(capsys, "train", *settings, f"output_dir={tmp_path}/run")
