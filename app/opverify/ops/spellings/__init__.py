"""The catalogue's ops as frameworks spell them: with their names, defaults, layouts and conventions."""

from opverify.ops.spellings import batch_norm, batch_norm_grad, cudnn_rnn, lrn, onnx_rnn, torch_rnn, xnnpack
from opverify.ops.spellings.spelling import Spelling

FAMILIES = (batch_norm, batch_norm_grad, lrn, cudnn_rnn, onnx_rnn, torch_rnn, xnnpack)
BY_NAME: dict[str, Spelling] = {
    spelling.name: spelling
    for spelling in sorted((one for family in FAMILIES for one in family.SPELLINGS), key=lambda one: one.name)
}
