//! Judges stacks by the calls that `javap` finds in the class files.

use std::collections::{BTreeMap, BTreeSet};

use super::jdk::Jdk;
use crate::shapes::Sampled;
use crate::support::*;

/// A caller, the line of its call, and the name of the method that it calls without the class.
type Call = (String, i64, String);

/// Asserts that wherever one Java frame is directly above another, its line has a call of that method.
#[track_caller]
pub fn assert_possible(jdk: &Jdk, samples: &[Sampled]) {
    let mut seen = BTreeMap::new();
    for sample in samples {
        for (names, frames) in sample.functions.windows(2).zip(sample.frames.windows(2)) {
            let is_java = frames.iter().all(|frame| frame["kind"] == "java");
            // This native method is generated code, which calls Java directly.
            let is_native = names[1].ends_with("Continuation.enterSpecial");
            if is_java && !is_native && !names.iter().any(|name| is_generated(name)) {
                let callee = names[0].rsplit('.').next().unwrap().to_owned();
                let line = frames[1]["line"].as_i64().unwrap_or(0);
                seen.insert((names[1].clone(), line, callee), &sample.functions);
            }
        }
    }
    let callers = BTreeSet::from_iter(seen.keys().map(|call| call.0.rsplit_once('.').unwrap().0));
    let mut javap = jdk.tool("javap");
    javap
        .args(["-J-XX:TieredStopAtLevel=1", "-c", "-l", "-p", "-cp", &jdk.class_path()])
        .args(callers);
    let calls = parse(&run(&mut javap).exited(0).stdout);
    assert!(seen.len() >= 3, "{seen:?}");
    seen.retain(|call, _| !calls.contains(call));
    assert!(seen.is_empty(), "no such calls: {seen:#?}");
}

/// These have no class file, or are called by other names than their own.
fn is_generated(function: &str) -> bool {
    let parts = ["$$Lambda", "java.lang.invoke.", "$Proxy", ".Generated", "com.shop.Tenant"];
    parts.iter().any(|part| function.contains(part))
}

fn parse(listing: &str) -> BTreeSet<Call> {
    let mut calls = BTreeSet::new();
    let mut class = "";
    let mut method = String::new();
    let mut invokes: Vec<(u32, &str)> = Vec::new();
    let mut lines: Vec<(u32, i64)> = Vec::new();
    for text in listing.lines() {
        let words = Vec::from_iter(text.split_whitespace());
        let indent = text.len() - text.trim_start().len();
        let number = |word: &str| word.trim_end_matches(':').parse::<u32>().unwrap();
        // A wide `switch` or a method of 10,000 bytes has less indentation.
        let is_instruction = words.first().is_some_and(|word| word.ends_with(':'));
        if indent <= 2 && !is_instruction && !words.is_empty() {
            lines.sort_by_key(|(start, _)| *start);
            for (bci, callee) in invokes.drain(..) {
                let line = lines.iter().rfind(|(start, _)| *start <= bci).map_or(0, |it| it.1);
                calls.insert((format!("{class}.{method}"), line, callee.to_owned()));
            }
            lines.clear();
        }
        match (indent, &words[..]) {
            (_, ["line", line, bci]) => lines.push((number(bci), number(line).into())),
            (_, [bci, opcode, .., target]) if is_instruction && opcode.starts_with("invoke") => {
                let name = target.split(':').next().unwrap().rsplit('.').next().unwrap();
                invokes.push((number(bci), name.trim_matches('"')));
            }
            (0, [.., "{"]) => {
                let keyword = words.iter().position(|it| matches!(*it, "class" | "interface"));
                class = words[keyword.unwrap() + 1].split('<').next().unwrap();
            }
            (2, _) if !is_instruction => {
                method = match text.split('(').next().unwrap().rsplit(' ').next().unwrap() {
                    "{};" => "<clinit>".into(),
                    name if name == class => "<init>".into(),
                    name => name.into(),
                };
            }
            _ => {}
        }
    }
    calls
}
