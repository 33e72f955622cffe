"""What is particular to tensors. With `--backend torch`, every other test runs on them too."""

import pytest

from tests.backends import assert_near
from tests.estimators import every_estimator

torch = pytest.importorskip("torch", reason="PyTorch is installed only by `nox -s torch`")


@every_estimator
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_networks_outputs_go_in_and_tensors_come_back(subject, dtype):
    X, y = subject.data()
    features = torch.tensor(X, dtype=dtype, requires_grad=True)
    answer = subject.answer(subject().fit(features, torch.tensor(y)), features)
    assert isinstance(answer, torch.Tensor)
    assert not answer.requires_grad
    assert_near(answer, subject.outcome(X, y), 1e-3)
    assert_near(subject.answer(subject(backend="numpy").fit(features, y), features), answer, 1e-3)


@every_estimator
def test_a_sparse_tensor_is_refused(subject):
    X, y = subject.data()
    with pytest.raises(TypeError, match="X is a sparse tensor"):
        subject().fit(torch.tensor(X).to_sparse(), y)
