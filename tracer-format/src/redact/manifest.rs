//! Redacts a manifest, whatever keys it has.

use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};

use super::kinds::DataKind;
use super::{Redactor, rules};
use crate::mask::{self, Argv};
use crate::store::Settings;

impl Redactor {
    pub(super) fn edit_manifest(&mut self, manifest: &mut Value) {
        let triggers = manifest["incident"]["triggers"].as_array().into_iter().flatten();
        self.triggers = triggers.filter_map(|it| Some(it["rule"].as_str()?.into())).collect();
        self.edit_strings(manifest, &mut Vec::new());

        let mut settings = Settings::deserialize(&manifest["settings"]).unwrap_or_default();
        self.edit_settings(&mut settings);
        manifest["settings"] = json!(settings);
    }

    fn edit_settings(&self, settings: &mut Settings) {
        let has_argv = self.keeps(DataKind::Argv) && settings.argv != Some(false);
        settings.command.retain(|_| self.keeps(DataKind::Argv));
        mask::arguments(&mut settings.command, false);
        settings.argv = Some(has_argv);
        settings.argv_mode = Some(if has_argv { Argv::Masked } else { Argv::None });

        // The trace may be a redacted copy itself.
        let earlier = settings.redacted.take().unwrap_or_default();
        let lacking = DataKind::value_variants().iter().filter_map(|&data_kind| {
            let name = data_kind.to_possible_value()?.get_name().to_owned();
            (!self.keeps(data_kind) || earlier.contains(&name)).then_some(name)
        });
        settings.redacted = Some(lacking.collect());
    }

    fn edit_strings<'a>(&mut self, value: &'a mut Value, path: &mut Vec<&'a str>) {
        match value {
            Value::String(text) => *text = self.text(text, self.action(rules::of_manifest(path))),
            Value::Array(items) => items.iter_mut().for_each(|item| self.edit_strings(item, path)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    path.push(key);
                    self.edit_strings(field, path);
                    path.pop();
                }
            }
            _ => {}
        }
    }
}
