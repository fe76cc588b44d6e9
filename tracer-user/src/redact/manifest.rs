//! Redacts a manifest, whatever keys it has.

use clap::ValueEnum;
use serde_json::{Value, json};

use super::{Private, Redactor, rules};
use crate::mask::{self, Argv};

impl Redactor {
    pub(super) fn edit_manifest(&mut self, manifest: &mut Value) {
        let triggers = manifest["incident"]["triggers"].as_array().into_iter().flatten();
        self.triggers = triggers.filter_map(|it| Some(it["rule"].as_str()?.into())).collect();
        self.edit_strings(manifest, &mut Vec::new());

        if !manifest["settings"].is_object() {
            manifest["settings"] = json!({});
        }
        let settings = &mut manifest["settings"];
        let has_argv = self.keeps(Private::Argv) && settings["argv"] != false;
        let command = settings["command"].take();
        let mut command: Vec<String> = serde_json::from_value(command).unwrap_or_default();
        command.retain(|_| self.keeps(Private::Argv));
        mask::arguments(&mut command, false);
        settings["command"] = command.into();
        settings["argv"] = has_argv.into();
        settings["argv_mode"] = json!(if has_argv { Argv::Masked } else { Argv::None });

        // The trace may be such a copy itself.
        let earlier = settings["redacted"].as_array().cloned().unwrap_or_default();
        let lacks = |it: &&Private| !self.keeps(**it) || earlier.contains(&json!(it));
        settings["redacted"] =
            json!(Vec::from_iter(Private::value_variants().iter().filter(lacks)));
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
