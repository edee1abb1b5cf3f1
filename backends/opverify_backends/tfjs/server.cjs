// Describes itself in one line of JSON, then answers each line of standard input.
console.log = console.warn; // standard output is for the answers

const readline = require("node:readline");
const tf = require("@tensorflow/tfjs");
const wasm = require("@tensorflow/tfjs-backend-wasm");
const { kernels, Refusal } = require("./kernels.cjs");

const LACKS_KERNEL = /not registered for backend|not (yet )?supported|does not (yet )?support|only supports/i;

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));

function decode({ shape, data }) {
  return tf.tensor(new Float32Array(new Uint8Array(Buffer.from(data, "base64")).buffer), shape);
}

function encode(tensor) {
  const { buffer, byteOffset, byteLength } = tensor.dataSync();
  return { shape: tensor.shape, data: Buffer.from(buffer, byteOffset, byteLength).toString("base64") };
}

function gradients(forward, inputs, upstream) {
  const named = (values) => Object.fromEntries(Object.keys(inputs).map((name, i) => [name, values[i]]));
  try {
    return named(tf.grads((...tensors) => forward(named(tensors)))(Object.values(inputs), upstream));
  } catch (error) {
    if (LACKS_KERNEL.test(error.message)) return {};
    throw error;
  }
}

function answer(request) {
  const inputs = mapValues(request.inputs, decode);
  const forward = (tensors) => kernels[request.op](request.attrs, tensors);
  try {
    const outputs = { y: encode(forward(inputs)) };
    const found = request.upstream.y ? gradients(forward, inputs, decode(request.upstream.y)) : {};
    return { outputs, gradients: mapValues(found, encode) };
  } catch (error) {
    if (error instanceof Refusal) return { unsupported: error.message };
    if (LACKS_KERNEL.test(error.message)) return { unsupported: `TensorFlow.js refuses it: ${error.message}` };
    return { error: String(error.message ?? error) };
  }
}

async function main() {
  const say = (message) => process.stdout.write(JSON.stringify(message) + "\n");
  tf.enableProdMode();
  if (!(await tf.setBackend("wasm"))) throw new Error("The WebAssembly backend did not start.");
  const details = { backend: tf.getBackend(), simd: tf.env().get("WASM_HAS_SIMD_SUPPORT"), node: process.version };
  say({ version: wasm.version_wasm, ops: Object.keys(kernels), details });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    say(tf.tidy(() => answer(JSON.parse(line))));
  }
}

main();
