//! A router's parameters, from a Hugging Face `config.json`.
//!
//! ```
//! let config = kdsl_ops::model::ModelConfig::parse(
//!     r#"{ "model_type": "mixtral", "hidden_size": 4096,
//!          "num_local_experts": 8, "num_experts_per_tok": 2 }"#,
//! )?;
//! assert_eq!((config.k, config.n, config.routing()?.top_k), (4096, 8, 2));
//! # Ok::<(), kdsl_ops::Error>(())
//! ```

mod families;
#[cfg(test)]
mod tests;

use std::{fmt, path::Path};

use itertools::Itertools;
use serde_json::{Map, Value};

use self::families::Rule;
use crate::{
    Error, Result,
    router_topk::{Routing, Score},
};

/// What a config says of its model's router. What it leaves open is `None`, and never a guess.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ModelConfig {
    /// The `model_type` whose rules were followed.
    pub model_type: String,
    /// The hidden size.
    pub k: usize,
    /// The experts routed to.
    pub n: usize,
    /// Whether the logits have a bias.
    pub bias: Option<bool>,
    /// Whether the experts are chosen with a bias on their scores.
    pub score_bias: Option<bool>,
    top_k: Option<usize>,
    score: Option<Score>,
    groups: usize,
    top_groups: usize,
    renormalize: Option<bool>,
    scale: Option<f32>,
    known: bool,
    refusal: Option<&'static str>,
}

impl ModelConfig {
    /// Reads a `config.json`, or the one in a model's folder.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let path = if path.is_dir() { path.join("config.json") } else { path.into() };
        let text = kdsl_cases::read_text(&path).map_err(|cause| Error::File(cause.to_string()))?;
        Self::parse(&text).map_err(|cause| Error::Invalid(format!("{}: {cause}", path.display())))
    }

    /// Reads the text of a `config.json`. A dense model's is an error.
    pub fn parse(text: &str) -> Result<Self> {
        let root: Map<String, Value> = serde_json::from_str(&finite(text))
            .map_err(|cause| Error::Invalid(format!("not a JSON config: {cause}")))?;
        let config = root.get("text_config").and_then(Value::as_object).unwrap_or(&root);
        let model_type = [config, &root].iter().find_map(|level| level.get("model_type")?.as_str());
        let family = model_type.and_then(families::family);
        let rules = family.unwrap_or(families::UNKNOWN);
        let model_type = model_type.unwrap_or("no model_type").to_owned();

        let Some(experts) = setting(config, rules.experts)?.filter(|&experts| experts > 0) else {
            return Err(Error::Invalid(format!(
                "the model ({model_type}) is dense, so it has no router: none of {} gives it experts",
                rules.experts.keys.join(", ")
            )));
        };
        let k = setting(config, Rule { keys: &["hidden_size"], otherwise: None })?
            .filter(|&k: &usize| k > 0)
            .ok_or_else(|| Error::Invalid("`hidden_size` is missing or 0".into()))?;
        Ok(Self {
            model_type,
            k,
            n: experts.saturating_add(setting(config, rules.idle_experts)?.unwrap_or(0)),
            bias: setting(config, rules.bias)?,
            score_bias: setting(config, rules.score_bias)?,
            top_k: setting(config, rules.top_k)?,
            score: setting(config, rules.score)?,
            groups: setting(config, rules.groups)?.unwrap_or(1),
            top_groups: setting(config, rules.top_groups)?.unwrap_or(1),
            renormalize: setting(config, rules.renormalize)?,
            scale: setting(config, rules.scale)?,
            known: family.is_some(),
            refusal: rules.refusal,
        })
    }

    /// How the model picks its experts. Fails unless the config and its `model_type` settle that.
    pub fn routing(&self) -> Result<Routing> {
        let (None, Some(top_k), Some(score), Some(renormalize), Some(scale)) =
            (self.refusal, self.top_k, self.score, self.renormalize, self.scale)
        else {
            return Err(self.unsettled(|_| false));
        };
        let (groups, top_groups) = (self.groups, self.top_groups);
        Ok(Routing { top_k, score, groups, top_groups, renormalize, scale })
    }

    /// The `NAME=VALUE`s of `router`, or with `top_k` those of `router-topk`. Fails if one is
    /// neither known nor `given` by the user.
    #[doc(hidden)]
    pub fn settings(
        &self,
        top_k: bool,
        given: impl Fn(&str) -> bool,
    ) -> Result<Vec<(&'static str, String)>> {
        if top_k && (self.refusal.is_some() || self.open_names().any(|name| !given(name))) {
            return Err(self.unsettled(given));
        }
        Ok(self.known_settings(top_k))
    }

    /// The optional inputs that this model can't do without.
    #[doc(hidden)]
    pub fn required_inputs(&self, top_k: bool) -> Vec<&'static str> {
        let inputs = [("bias", self.bias), ("score_bias", self.score_bias.filter(|_| top_k))];
        inputs.into_iter().filter(|&(_, has)| has == Some(true)).map(|(name, _)| name).collect()
    }

    fn routing_settings(&self) -> [(&'static str, Option<String>); 6] {
        [
            ("top_k", self.top_k.map(|value| value.to_string())),
            ("score", self.score.map(|value| value.to_string())),
            ("groups", Some(self.groups.to_string())),
            ("top_groups", Some(self.top_groups.to_string())),
            ("renormalize", self.renormalize.map(|value| value.to_string())),
            ("scale", self.scale.map(|value| value.to_string())),
        ]
    }

    fn open_names(&self) -> impl Iterator<Item = &'static str> {
        self.routing_settings()
            .into_iter()
            .filter(|(_, value)| value.is_none())
            .map(|(name, _)| name)
    }

    fn known_settings(&self, top_k: bool) -> Vec<(&'static str, String)> {
        let mut settings = vec![("k", self.k.to_string()), ("n", self.n.to_string())];
        if top_k {
            let routing = self.routing_settings().into_iter();
            settings.extend(routing.filter_map(|(name, value)| Some((name, value?))));
        }
        if self.bias == Some(true) {
            settings.push(("with", "bias".into()));
        }
        if top_k && self.score_bias == Some(false) {
            settings.push(("without", "score_bias".into()));
        }
        settings
    }

    fn unsettled(&self, given: impl Fn(&str) -> bool) -> Error {
        if let Some(why) = self.refusal {
            return Error::Invalid(format!(
                "router-topk can't route as {} does: {why}",
                self.model_type
            ));
        }
        let wanted = self.open_names().filter(|name| !given(name)).map(|name| match name {
            "score" => format!("score={}", Score::NAMES.join("|")),
            "renormalize" => "renormalize=true|false".into(),
            name => format!("{name}=NUMBER"),
        });
        let wanted = wanted.format(" ");
        Error::Invalid(if self.known {
            format!("a key of the routing is absent, null or not finite. Read {self}. Add {wanted}")
        } else {
            format!(
                "the model_type is unknown, and much of a model's routing is in its code. \
                 Read {self}. Add {wanted}, and without=score_bias or with=bias where they apply"
            )
        })
    }
}

/// What was read, as `NAME=VALUE`s.
impl fmt::Display for ModelConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.model_type)?;
        self.known_settings(true).iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

/// Python writes a float that isn't finite as a bare word, which JSON lacks. Nemotron's
/// `time_step_limit` has one. As a null it is passed over, or leaves its setting open.
fn finite(text: &str) -> String {
    text.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null")
}

/// A value of a config.
trait Setting: Sized {
    const WANTED: &str;

    fn from_json(value: &Value) -> Option<Self>;
}

impl Setting for usize {
    const WANTED: &str = "a whole number";

    fn from_json(value: &Value) -> Option<Self> {
        let whole = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
        whole.map(|number| number as usize)
    }
}

impl Setting for f32 {
    const WANTED: &str = "a number";

    fn from_json(value: &Value) -> Option<Self> {
        value.as_f64().map(|number| number as f32).filter(|number| number.is_finite())
    }
}

impl Setting for bool {
    const WANTED: &str = "true or false";

    fn from_json(value: &Value) -> Option<Self> {
        value.as_bool()
    }
}

impl Setting for Score {
    const WANTED: &str = "sigmoid, softmax or sqrtsoftplus";

    fn from_json(value: &Value) -> Option<Self> {
        match value {
            // Hy3's key says whether the score is a sigmoid.
            Value::Bool(sigmoid) => Some(if *sigmoid { Self::Sigmoid } else { Self::Softmax }),
            value => value.as_str()?.parse().ok(),
        }
    }
}

/// A key that is there but null turns its feature off, so the family's default does not apply.
fn setting<T: Setting>(config: &Map<String, Value>, rule: Rule<T>) -> Result<Option<T>> {
    let present = || rule.keys.iter().filter_map(|&key| Some((key, config.get(key)?)));
    match present().find(|(_, value)| !value.is_null()) {
        Some((key, value)) => T::from_json(value).map(Some).ok_or_else(|| {
            Error::Invalid(format!("`{key}` is {value}, but must be {}", T::WANTED))
        }),
        None if present().next().is_some() => Ok(None),
        None => Ok(rule.otherwise),
    }
}
