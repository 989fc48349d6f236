//! Finds the part of a config that describes the experts, and reads its keys.

use itertools::Itertools;
use serde_json::{Map, Value};

use crate::operators::router_topk::Score;

type Object = Map<String, Value>;

/// Where a multimodal config keeps its language model, whose experts come before any other's.
const LANGUAGE_MODELS: [&str; 4] =
    ["text_config", "thinker_config", "language_config", "llm_config"];

/// A setting: the first of `keys` that a config has.
#[derive(Clone, Copy)]
pub(super) struct Rule<T> {
    pub keys: &'static [&'static str],
    /// The value if no key is there: transformers' default.
    pub absent: Option<T>,
    /// The value if the key is null. A null turns a feature off, so this may differ from `absent`.
    pub null: Option<T>,
}

/// A setting's value, or why the config leaves it open.
pub(super) type Read<T> = Result<T, String>;

/// An object of a config, and those around it that describe the same model.
pub(super) struct Section<'a> {
    /// The innermost is first, and only the last can have a `model_type`.
    levels: Vec<&'a Object>,
}

impl<'a> Section<'a> {
    /// Every object of a config: the language model, then the config itself, then the others.
    pub fn all(root: &'a Object) -> Vec<Self> {
        let mut sections = Vec::new();
        Self::gather(root, &[], &mut sections);
        sections
    }

    fn gather(object: &'a Object, around: &[&'a Object], sections: &mut Vec<Self>) {
        let around = if model_type(object).is_some() { &[] } else { around };
        let levels = [&[object], around].concat();
        let children = object.iter().filter_map(|(key, value)| Some((key, value.as_object()?)));
        let (first, last): (Vec<_>, Vec<_>) =
            children.partition(|(key, _)| LANGUAGE_MODELS.contains(&key.as_str()));
        first.into_iter().for_each(|(_, child)| Self::gather(child, &levels, sections));
        sections.push(Self { levels: levels.clone() });
        last.into_iter().for_each(|(_, child)| Self::gather(child, &levels, sections));
    }

    pub fn model_type(&self) -> Option<&'a str> {
        model_type(self.levels.last()?)
    }

    /// The keys of the innermost object.
    pub fn own_keys(&self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.levels[0].iter()
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.levels.iter().find_map(|level| level.get(key))
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    /// The values that the layers have, which are a list, or one value and its exceptions.
    pub fn by_layer(&self, key: &str) -> Vec<&'a Value> {
        let listed = |value: &'a Value| match value {
            Value::Array(items) => items.iter().collect(),
            value => vec![value],
        };
        let layers = self.get("per_layer_config").and_then(Value::as_object);
        let exceptions = layers.into_iter().flatten().filter_map(|(_, layer)| layer.get(key));
        let values = self.get(key).into_iter().flat_map(listed).chain(exceptions);
        values.filter(|value| !value.is_null()).collect()
    }

    /// The first of these keys that has a value, and the different values that its layers have.
    pub fn distinct<T: Setting>(&self, keys: &[&'a str]) -> Read<Option<(&'a str, Vec<T>)>> {
        let mut found = keys.iter().map(|&key| (key, self.by_layer(key)));
        let Some((key, values)) = found.find(|(_, values)| !values.is_empty()) else {
            return Ok(None);
        };
        let parse = |value| {
            T::from_json(value)
                .ok_or_else(|| format!("`{key}` is {value}, but must be {}", T::WANTED))
        };
        let values: Vec<_> = values.into_iter().map(parse).try_collect()?;
        Ok(Some((key, values.into_iter().dedup().collect())))
    }

    /// The one value that all layers have.
    pub fn read<T: Setting>(&self, rule: Rule<T>) -> Read<T> {
        match self.distinct(rule.keys)? {
            Some((_, values)) if values.len() == 1 => Ok(values[0]),
            Some((key, _)) => Err(differs(key)),
            None => match rule.keys.iter().find(|key| self.get(key).is_some()) {
                Some(key) => rule.null.ok_or_else(|| format!("`{key}` is null or not finite")),
                // A setting without keys is in the model's code, and the config is not at fault.
                None => rule.absent.ok_or_else(|| {
                    rule.keys.first().map_or_else(String::new, |key| format!("`{key}` is absent"))
                }),
            },
        }
    }
}

pub(super) fn differs(key: &str) -> String {
    format!("`{key}` differs from layer to layer")
}

fn model_type(object: &Object) -> Option<&str> {
    object.get("model_type")?.as_str().filter(|name| !name.is_empty())
}

/// A value of a config.
pub(super) trait Setting: Copy + PartialEq {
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
        // DBRX's key is the order of the norm that divides the weights, and 1 is their sum.
        value.as_bool().or((value.as_f64() == Some(1.0)).then_some(true))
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
