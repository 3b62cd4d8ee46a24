//! The dense part of DLRM-DCNv2: a bottom network, low-rank cross layers and a top network.

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};

use crate::data::{BAGS, DENSE};

/// The widths of a model.
pub struct Widths {
    /// The layers of the bottom network. The last is as wide as an embedding.
    pub bottom: [usize; 3],
    /// The rank of the three cross layers.
    pub rank: usize,
    /// The hidden layers of the top network.
    pub top: [usize; 4],
}

impl Widths {
    /// The width of an embedding.
    pub fn dim(&self) -> usize {
        self.bottom[2]
    }
}

/// Everything but the embeddings.
#[derive(Module, Debug)]
pub struct Dlrm {
    bottom: Vec<Linear>,
    cross: Vec<Cross>,
    top: Vec<Linear>,
    output: Linear,
}

#[derive(Module, Debug)]
struct Cross {
    down: Linear,
    up: Linear,
}

impl Dlrm {
    /// A model with random weights.
    pub fn new(widths: &Widths, device: &Device) -> Self {
        let joined = widths.dim() * (1 + BAGS.len());
        let cross = |_| Cross {
            down: LinearConfig::new(joined, widths.rank).with_bias(false).init(device),
            up: LinearConfig::new(widths.rank, joined).init(device),
        };
        Self {
            bottom: network(DENSE, &widths.bottom, device),
            cross: (0..3).map(cross).collect(),
            top: network(joined, &widths.top, device),
            output: LinearConfig::new(widths.top[3], 1).init(device),
        }
    }

    /// The logit of each sample, from its dense features and its pooled embeddings.
    pub fn logits(&self, dense: Tensor<2>, pooled: Tensor<2>) -> Tensor<1> {
        let first = Tensor::cat(vec![through(&self.bottom, dense), pooled], 1);
        let crossed = self.cross.iter().fold(first.clone(), |x, layer| {
            first.clone() * layer.up.forward(layer.down.forward(x.clone())) + x
        });
        self.output.forward(through(&self.top, crossed)).squeeze_dim(1)
    }
}

fn network(inputs: usize, widths: &[usize], device: &Device) -> Vec<Linear> {
    let inputs = std::iter::once(&inputs).chain(widths);
    inputs.zip(widths).map(|(&from, &to)| LinearConfig::new(from, to).init(device)).collect()
}

fn through(layers: &[Linear], input: Tensor<2>) -> Tensor<2> {
    layers.iter().fold(input, |x, layer| relu(layer.forward(x)))
}
