//! Reading a table of prices and limits in LiteLLM's format. A cap rests on these prices, so one that cannot be right
//! refuses the whole table.

use std::collections::BTreeMap;

use atlas_core::model::ModuleName;
use atlas_core::text::quote;
use atlas_provider_sdk::{LongInput, ModelInfo, NeedsResponses, Rates, Setting, Thinking};
use serde_json::{Map, Value};

use super::registry::{self, BUILT_IN};
use super::updates::Updates;

/// The dearest model so far has cost $600 a million tokens. More suggests a price per million given as one per token.
const USD_PER_MILLION_MAX: f64 = 5000.0;
/// Prices have fallen by five times at once, but a slip in the units makes it a thousand.
const PRICE_CHANGE_MAX: f64 = 20.0;
/// The cheapest output so far has cost a hundred times this. Less suggests the opposite slip, and would lift any cap.
const OUTPUT_USD_PER_MILLION_MIN: f64 = 0.0001;
const OUTPUT_TOKENS_MIN: u32 = 256;
const TOKENS_MAX: f64 = 1e8;

type Row = Map<String, Value>;

impl Updates {
    /// Keeps the priced models of the built-in vendors. The error says what is wrong with the table.
    pub fn from_litellm(json: &str, as_of: String) -> Result<Self, String> {
        let table: Row = serde_json::from_str(json).map_err(|error| format!("it is not a JSON object: {error}"))?;
        let mut vendors = BTreeMap::<String, BTreeMap<String, ModelInfo>>::new();
        for (key, row) in table.iter().filter_map(|(key, row)| Some((key, row.as_object()?))) {
            let vendor = row.get("litellm_provider").and_then(Value::as_str).unwrap_or_default();
            let Some(module) = module_called(vendor) else { continue };
            let name = key.strip_prefix(&format!("{vendor}/")).unwrap_or(key);
            let model = read_model(module, name, row).map_err(|fault| format!("{} {fault}", quote(key)))?;
            // A model may be there twice, and the row under its vendor's name is the one that is kept up.
            let models = vendors.entry(vendor.to_owned()).or_default();
            if name != key || !models.contains_key(name) {
                models.extend(model.map(|model| (name.to_owned(), model)));
            }
        }
        vendors.retain(|_, models| !models.is_empty());
        if vendors.is_empty() {
            return Err("it has no price for a model of any built-in vendor".to_owned());
        }
        Ok(Self { as_of, vendors })
    }

    pub fn model_count(&self) -> usize {
        self.vendors.values().map(BTreeMap::len).sum()
    }
}

fn module_called(vendor: &str) -> Option<ModuleName> {
    BUILT_IN.into_iter().map(|(_, module)| module).find(|module| registry::name_in_litellm(*module) == Some(vendor))
}

/// `None` for a model that Atlas cannot call, or that has no price.
fn read_model(module: ModuleName, name: &str, row: &Row) -> Result<Option<ModelInfo>, String> {
    let mode = row.get("mode").and_then(Value::as_str).unwrap_or("chat");
    // A model that always searches has a fee for that, which no count of tokens shows.
    let has_fee = name.contains("search") && row.contains_key("search_context_cost_per_query");
    if has_fee || !["chat", "responses", "embedding"].contains(&mode) {
        return Ok(None);
    }
    let Some(rates) = read_rates(row, mode == "embedding")? else { return Ok(None) };
    check_against_built_in(module, name, rates)?;
    // The table also has 0 for a router whose cost is that of whichever model it picks.
    if rates.input_per_m == Some(0.0) && rates.output_per_m == Some(0.0) && !name.ends_with(":free") {
        return Ok(None);
    }
    let is_too_cheap = rates.output_per_m.is_some_and(|usd| usd < OUTPUT_USD_PER_MILLION_MIN);
    if is_too_cheap && mode != "embedding" && !name.ends_with(":free") {
        return if rates.input_per_m >= Some(OUTPUT_USD_PER_MILLION_MIN) {
            // Such rows are for classifiers, or are unfinished.
            Ok(None)
        } else {
            Err(format!("costs less than ${OUTPUT_USD_PER_MILLION_MIN} a million tokens"))
        };
    }
    let flag = |name: &str| row.get(name).and_then(Value::as_bool);
    let mut model = ModelInfo::named(name);
    model.price = Some(rates);
    model.context_tokens = read_tokens(row, "max_input_tokens")?;
    let abilities = &mut model.abilities;
    abilities.output_tokens_max = read_tokens(row, "max_output_tokens")?.filter(|tokens| *tokens >= OUTPUT_TOKENS_MIN);
    abilities.tools = flag("supports_function_calling");
    abilities.images = flag("supports_vision");
    abilities.refuses.extend((flag("supports_sampling_params") == Some(false)).then_some(Setting::Temperature));
    abilities.needs_responses = (mode == "responses").then_some(NeedsResponses::Always);
    abilities.thinking_levels = read_levels(row);
    Ok(Some(model))
}

fn read_levels(row: &Row) -> Vec<Thinking> {
    let all = [Thinking::Off, Thinking::Low, Thinking::Medium, Thinking::High, Thinking::Xhigh];
    let word = |level: Thinking| if level == Thinking::Off { "none" } else { level.as_str() };
    if let Some(listed) = row.get("reasoning_effort_levels").and_then(Value::as_array) {
        return all.into_iter().filter(|level| listed.iter().any(|one| one == word(*level))).collect();
    }
    let flag = |level| row.get(&format!("supports_{}_reasoning_effort", word(level))).and_then(Value::as_bool);
    // Only rows that say whether thinking can be turned off say enough.
    let has = |level: &Thinking| flag(*level).unwrap_or(*level != Thinking::Xhigh);
    flag(Thinking::Off).map_or(Vec::new(), |_| all.into_iter().filter(has).collect())
}

fn read_rates(row: &Row, is_for_embeddings: bool) -> Result<Option<Rates>, String> {
    let tiers: Vec<&Row> = row
        .get("tiered_pricing")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .collect();
    let base = tiers.first().copied().unwrap_or(row);
    let input = read_price(base, "input_cost_per_token")?;
    let output = read_output_price(base)?.or(is_for_embeddings.then_some(0.0));
    let Some((input, output)) = input.zip(output) else { return Ok(None) };
    let mut rates = Rates::default();
    rates.input_per_m = Some(input);
    rates.output_per_m = Some(output);
    rates.cached_input_per_m = read_price(base, "cache_read_input_token_cost")?;
    // 0 there means that writing costs nothing extra.
    rates.cache_write_per_m = read_price(base, "cache_creation_input_token_cost")?.filter(|rate| *rate > input);

    // Each dearer step, as its first token and its two rates.
    let mut steps = Vec::new();
    for tier in tiers.iter().skip(1) {
        let from = tier.get("range").and_then(|range| range[0].as_f64()).unwrap_or(0.0) as u64;
        steps.push((from, read_price(tier, "input_cost_per_token")?, read_output_price(tier)?));
    }
    for field in row.keys() {
        let thousands =
            field.strip_prefix("input_cost_per_token_above_").and_then(|rest| rest.strip_suffix("k_tokens"));
        if let Some(thousands) = thousands.and_then(|digits| digits.parse::<u32>().ok()) {
            let output = read_price(row, &field.replacen("input", "output", 1))?;
            steps.push((u64::from(thousands) * 1000, read_price(row, field)?, output));
        }
    }
    // A price has one dearer step, so it takes the earliest start and the highest rates, and may overstate.
    let percent =
        |dearer: Option<f64>, usual: f64| (100.0 * dearer.unwrap_or(usual) / usual - 1e-6).ceil().max(100.0) as u16;
    rates.long_input = steps.iter().map(|(from, ..)| *from).min().map(|above_tokens| LongInput {
        above_tokens,
        input_percent: steps.iter().map(|step| percent(step.1, input)).max().unwrap_or(100),
        output_percent: steps.iter().map(|step| percent(step.2, output)).max().unwrap_or(100),
    });
    Ok(Some(rates))
}

/// Reasoning counts as output, so the dearer of the two is taken.
fn read_output_price(row: &Row) -> Result<Option<f64>, String> {
    let reasoning = read_price(row, "output_cost_per_reasoning_token")?.unwrap_or(0.0);
    Ok(read_price(row, "output_cost_per_token")?.map(|output| output.max(reasoning)))
}

/// In dollars a million tokens.
fn read_price(row: &Row, field: &str) -> Result<Option<f64>, String> {
    let per_token = read_number(row, field, USD_PER_MILLION_MAX / 1e6)?;
    Ok(per_token.map(|usd| (usd * 1e15).round() / 1e9))
}

fn read_tokens(row: &Row, field: &str) -> Result<Option<u32>, String> {
    Ok(read_number(row, field, TOKENS_MAX)?.map(|tokens| tokens as u32).filter(|tokens| *tokens > 0))
}

fn read_number(row: &Row, field: &str, most: f64) -> Result<Option<f64>, String> {
    let Some(value) = row.get(field).filter(|value| !value.is_null()) else { return Ok(None) };
    let number = value.as_f64().filter(|number| (0.0..=most).contains(number));
    number.map(Some).ok_or_else(|| {
        format!("has {} as its {field}, which is not a number from 0 to {most}", quote(&value.to_string()))
    })
}

fn check_against_built_in(module: ModuleName, name: &str, rates: Rates) -> Result<(), String> {
    let Some(known) = registry::built_in_rates(module, name) else { return Ok(()) };
    let pairs = [known.input_per_m.zip(rates.input_per_m), known.output_per_m.zip(rates.output_per_m)];
    let is_absurd = |(old, new): &(f64, f64)| !(old / PRICE_CHANGE_MAX..=old * PRICE_CHANGE_MAX).contains(new);
    match pairs.into_iter().flatten().find(is_absurd) {
        Some((old, new)) => Err(format!("costs ${new} a million tokens there, and ${old} in Atlas's own table")),
        None => Ok(()),
    }
}
