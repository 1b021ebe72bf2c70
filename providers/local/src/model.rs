//! Generating text with a Llama-shaped model that uses the ChatML prompt format.

use std::path::Path;

use atlas_provider_sdk::{Billing, Failure, FailureCode, Reply, Request, Stop, Usage};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::generation::LogitsProcessor;
use candle_transformers::models::llama::{Cache, Config, Llama, LlamaConfig};
use candle_transformers::utils::apply_repeat_penalty;
use tokenizers::Tokenizer;

use crate::{catalog, unavailable};

pub(crate) type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DEFAULT_SYSTEM: &str = "You are a helpful AI assistant.";
/// The prompt is read in pieces, which bounds attention memory and lets a cancel take effect.
const PROMPT_PIECE_TOKENS: usize = 32;
/// Small models fall into loops without a penalty on what they have just said.
const REPEAT_PENALTY: f32 = 1.1;
const REPEAT_WINDOW_TOKENS: usize = 64;
/// No token is longer, so a prompt of more bytes per slot cannot fit and need not be tokenised.
const TOKEN_BYTES_MAX: usize = 128;

pub(crate) struct Model {
    llama: Llama,
    config: Config,
    tokenizer: Tokenizer,
    turn_start: u32,
    turn_end: u32,
}

impl Model {
    pub fn load(folder: &Path) -> Result<Self, Failure> {
        Self::read(folder).map_err(|error| {
            unavailable(format!(
                "could not load the model in {}: {error}. It needs {}, {} and {}; delete a damaged file to download it again",
                folder.display(),
                catalog::CONFIG,
                catalog::TOKENIZER,
                catalog::WEIGHTS,
            ))
        })
    }

    fn read(folder: &Path) -> Fallible<Self> {
        let config: LlamaConfig = serde_json::from_slice(&std::fs::read(folder.join(catalog::CONFIG))?)?;
        let config = config.into_config(false);
        let mut tokenizer = Tokenizer::from_file(folder.join(catalog::TOKENIZER))?;
        // A prompt that spells a control token must stay text.
        tokenizer.set_encode_special_tokens(true);
        let token = |text| tokenizer.token_to_id(text).ok_or("it does not use the ChatML format");
        let turn_start = token("<|im_start|>")?;
        let turn_end = token("<|im_end|>")?;
        let weights = std::fs::read(folder.join(catalog::WEIGHTS))?;
        let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)?;
        Ok(Self { llama: Llama::load(weights, &config)?, config, tokenizer, turn_start, turn_end })
    }

    /// `keep_going` is told the reply's size so far, and stops generation by returning false.
    pub fn generate(&self, request: &Request, keep_going: impl Fn(u64) -> bool) -> Result<Reply, Failure> {
        let context = self.config.max_position_embeddings;
        let too_long = || {
            let reason = format!("the prompt does not fit this model's context of {context} tokens");
            Failure::new(FailureCode::BadRequest, Billing::Free, reason)
        };
        if request.texts().map(str::len).sum::<usize>() > context * TOKEN_BYTES_MAX {
            return Err(too_long());
        }
        let prompt = self.encode(request).map_err(unavailable)?;
        if prompt.len() >= context {
            return Err(too_long());
        }
        self.continue_from(&prompt, request, keep_going).map_err(unavailable)
    }

    fn encode(&self, request: &Request) -> Fallible<Vec<u32>> {
        let ids = |text: &str| self.tokenizer.encode(text, false).map(|encoded| encoded.get_ids().to_vec());
        let system = ("system", request.system.as_deref().unwrap_or(DEFAULT_SYSTEM));
        let turns = request.messages.iter().map(|message| (message.role.as_str(), message.text.as_str()));
        let mut tokens = Vec::new();
        for (role, text) in std::iter::once(system).chain(turns) {
            tokens.push(self.turn_start);
            tokens.extend(ids(&format!("{role}\n{text}"))?);
            tokens.push(self.turn_end);
            tokens.extend(ids("\n")?);
        }
        tokens.push(self.turn_start);
        tokens.extend(ids("assistant\n")?);
        Ok(tokens)
    }

    fn continue_from(&self, prompt: &[u32], request: &Request, keep_going: impl Fn(u64) -> bool) -> Fallible<Reply> {
        let mut cache = Cache::new(true, DType::F32, &self.config, &Device::Cpu)?;
        let mut position = 0;
        let mut feed = |tokens: &[u32], reply_bytes: usize| -> Fallible<Tensor> {
            if !keep_going(reply_bytes as u64) {
                return Err("cancelled".into());
            }
            let input = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
            let logits = self.llama.forward(&input, position, &mut cache)?.squeeze(0)?;
            position += tokens.len();
            Ok(logits)
        };
        let mut logits = None;
        for piece in prompt.chunks(PROMPT_PIECE_TOKENS) {
            logits = Some(feed(piece, 0)?);
        }
        let mut logits = logits.ok_or("the prompt is empty")?;

        // Without a temperature the likeliest token is taken, so the same prompt gives the same reply.
        let seed = request.seed.map_or_else(|| fastrand::u64(..), i64::cast_unsigned);
        let mut sampler = LogitsProcessor::new(seed, request.temperature, None);
        let room = (self.config.max_position_embeddings - prompt.len()).min(request.max_output_tokens as usize);
        let mut reply = Reply::default();
        reply.stop = Stop::Length;
        let mut output: Vec<u32> = Vec::new();
        while output.len() < room {
            let recent = &output[output.len().saturating_sub(REPEAT_WINDOW_TOKENS)..];
            let token = sampler.sample(&apply_repeat_penalty(&logits, REPEAT_PENALTY, recent)?)?;
            output.push(token);
            if token == self.turn_end {
                reply.stop = Stop::Complete;
                break;
            }
            reply.text = self.tokenizer.decode(&output, true)?;
            logits = feed(&[token], reply.text.len())?;
        }
        reply.usage = Some(Usage::new(prompt.len() as u64, output.len() as u64));
        Ok(reply)
    }
}
