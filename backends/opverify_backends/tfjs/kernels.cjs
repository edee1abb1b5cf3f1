// Each op of the catalogue as the TensorFlow.js op that means the same: (attrs, inputs) => y.
const tf = require("@tensorflow/tfjs");

class Refusal extends Error {}

function refuseIf(condition, reason) {
  if (condition) throw new Refusal(reason);
}

// Applies an op that wants its channels last.
function channelsLast({ data_format }, x, apply) {
  if (data_format === "NHWC") return apply(x);
  const spatial = Array.from({ length: x.rank - 2 }, (_, i) => i + 1);
  const y = apply(tf.transpose(x, [0, ...spatial.map((axis) => axis + 1), 1]));
  return tf.transpose(y, [0, x.rank - 1, ...spatial]);
}

// Applies an op that wants rank 4 and treats every position alike.
function asImage(attrs, x, apply) {
  return channelsLast(attrs, x, (moved) => {
    const positions = tf.util.sizeFromShape(moved.shape.slice(0, -1));
    return tf.reshape(apply(tf.reshape(moved, [1, 1, positions, moved.shape.at(-1)])), moved.shape);
  });
}

function lrn(attrs, { x }) {
  refuseIf(attrs.size % 2 === 0, "its window is 2·depthRadius + 1, so never even");
  const { size, bias, alpha, beta } = attrs;
  return asImage(attrs, x, (image) => tf.localResponseNormalization(image, (size - 1) / 2, bias, alpha, beta));
}

function batchNorm(attrs, { x, scale, offset, mean, variance, side_input }) {
  const plain = !attrs.is_training && !side_input && attrs.activation === "identity";
  refuseIf(!plain, "its batch norm is frozen, and takes no side input or activation");
  return asImage(attrs, x, (image) => tf.batchNorm(image, mean, variance, offset, scale, attrs.epsilon));
}

const reduce = ({ kind, axes, keepdims }, { x }) => tf[kind](x, axes, keepdims);

function matmul({ transpose_a, transpose_b }, { a, b, bias }) {
  refuseIf(bias || a.rank < 2 || b.rank < 2, "its product takes matrices, and no bias");
  return tf.matMul(a, b, transpose_a, transpose_b);
}

function imagePadding({ padding }, x) {
  refuseIf(x.rank !== 4 || !padding, "only two spatial axes with same or valid padding are adapted");
  return padding.toLowerCase();
}

function conv(attrs, { x, w, bias }) {
  const { strides, dilations, groups } = attrs;
  const padding = imagePadding(attrs, x);
  refuseIf(bias || groups > 1, "its convolution has no bias and no groups");
  refuseIf(Math.max(...strides) > 1 && Math.max(...dilations) > 1, "it has strides or dilations, not both");
  const filter = tf.transpose(w, [2, 3, 1, 0]);
  return channelsLast(attrs, x, (image) => tf.conv2d(image, filter, strides, padding, "NHWC", dilations));
}

const pool = (apply) => (attrs, { x }) => {
  const padding = imagePadding(attrs, x);
  refuseIf(attrs.count_include_pad && padding === "same", "it never counts the padding");
  return channelsLast(attrs, x, (image) => apply(image, attrs.window, attrs.strides, padding));
};

const alongRows = (apply) => ({ axis }, { x }) => {
  refuseIf(axis !== x.rank - 1, "it normalises the last axis only");
  return apply(x);
};

const ELEMENTWISE = `relu sigmoid tanh softplus exp expm1 log log1p sqrt rsqrt erf abs neg
  add sub mul div pow maximum minimum`.split(/\s+/);

const kernels = {
  batch_norm: batchNorm,
  lrn,
  reduce,
  global_avg_pool: reduce,
  global_sum_pool: reduce,
  matmul,
  conv,
  avg_pool: pool(tf.avgPool),
  max_pool: pool(tf.maxPool),
  softmax: alongRows(tf.softmax),
  log_softmax: alongRows(tf.logSoftmax),
  cumsum: ({ axis }, { x }) => tf.cumsum(x, axis),
  ...Object.fromEntries(ELEMENTWISE.map((name) => [name, (_, inputs) => tf[name](...Object.values(inputs))])),
  reshape: ({ shape }, { x }) => tf.reshape(x, shape),
  transpose: ({ perm }, { x }) => tf.transpose(x, perm),
};

module.exports = { kernels, Refusal };
