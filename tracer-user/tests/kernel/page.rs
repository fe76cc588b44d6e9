//! The HTML report and the SVG flame graph, in Chromium.

use std::process::Command;

use serde_json::{Value, json};

use crate::exports::node;
use crate::support::*;

tests! {
    the_page_loads_alone_zooms_and_keeps_names_as_text,
}

/// These would add an element, run a script or end one, if they were taken for markup.
const PROGRAM: &str = "<img src=x>&\"'";
const FUNCTION: &str = "<script>alert(1)<!--<b>;&amp;\u{1b}[2J";
const SHOWN: &str = r"<script>alert(1)<!--<b>;&amp;\x1b[2J";

/// Returns the result of `script`, from a page that raised no error and fetched nothing.
fn browse(page: &str, script: &str) -> Value {
    need_program("chromium");
    let answer = run(node("browser.js").args([page, script])).exited(0).stdout;
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!([&answer["errors"], &answer["requests"]], [&json!([]); 2]);
    answer["result"].clone()
}

const INSPECT_PAGE: &str = r##"
    const all = (selector) => [...document.querySelectorAll(selector)];
    const texts = (selector) => all(selector).map((element) => element.textContent);
    const box = (name) => all("#flame div").find((div) => div.textContent === name);
    const width = (name) => box(name).offsetWidth / box("all").offsetWidth;
    const names = texts("#flame div");
    await click(all("#tabs button")[2]);
    const widths = [width("spin_middle")];
    await click(box("spin_middle"));
    widths.push(width("spin_middle"));
    const zoomed = texts("#flame div");
    await click(box("all"));
    widths.push(width("spin_middle"));
    return {
        sections: all("section").map((section) => section.id).filter((id) => !["unusual", "slowest"].includes(id)),
        markup: [all("img, b:not(#gaps b)").length, all("script").length],
        names, widths, zoomed,
        legend: texts(".legend li"),
        cells: texts("td"),
        slowest: texts("#slowest p, #unusual p"),
        histograms: texts("#calls figcaption"),
        charts: all("#time path.s0").map((path) => path.getBBox().height > 0),
        gaps: texts("#gaps p").join(),
        flame_height: document.getElementById("flame").offsetHeight,
        overflows: document.documentElement.scrollWidth > innerWidth,
    };"##;

const INSPECT_SVG: &str = r#"
    const titled = (start) => [...document.querySelectorAll("g > title")]
        .find((title) => title.textContent.startsWith(start)).parentNode.querySelector("rect");
    const width = () => titled("spin_middle").getBBox().width / titled("all").getBBox().width;
    const before = width();
    await click(titled("spin_middle"));
    return {
        widths: [before, width()],
        scripts: document.querySelectorAll("script").length,
        hostile: [titled("<img src=x>&"), titled("<\/script><script>alert(1)")].length,
        subtitle: document.getElementById("subtitle").textContent,
    };"#;

fn the_page_loads_alone_zooms_and_keeps_names_as_text() {
    need_program("objcopy");
    let rename = format!("spin_outer=</script>{FUNCTION}");
    run(Command::new("objcopy").args(["--redefine-sym", &rename, &workload("puppet"), PROGRAM]))
        .exited(0);
    let mut puppet = Process::spawn(&mut Command::new(format!("./{PROGRAM}")));
    puppet.facts();
    let flags = format!("-p {} --buffer-size 64K --flush-interval 100ms", puppet.pid());
    let mut command = tracer(&format!("record -o trace {flags} --probe"));
    let mut recorder = Recorder::spawn(command.arg(format!("./{PROGRAM}:*alert*")));
    for command in ["spin 200", "spin 100", "nap 3 100000"] {
        puppet.ask(command);
    }
    recorder.catch_up();
    recorder.freeze();
    puppet.ask("pingpong 5000");
    recorder.signal(Signal::CONT);
    recorder.catch_up();
    recorder.stop();

    run(&mut tracer("report trace --html page.html")).exited(0).says(&["page.html", "lost"]);
    let page = browse("page.html", INSPECT_PAGE);
    let has = |list: &str, text: &str| page[list].as_array().unwrap().contains(&text.into());
    let function = format!("</script>{SHOWN}");
    assert_eq!(
        page["sections"],
        json!(["gaps", "time", "flames", "calls", "neighbors", "summary"])
    );
    assert_eq!(page["markup"], json!([0, 1]));
    assert!(has("names", PROGRAM) && has("legend", PROGRAM), "{page}");
    assert!(["names", "cells", "histograms"].iter().all(|list| has(list, &function)), "{page}");
    let mut stories = page["slowest"].as_array().unwrap().iter().filter_map(Value::as_str);
    assert!(stories.any(|story| story.starts_with(&format!("{function} took"))), "{page}");
    assert!(page["flame_height"].as_i64() < Some(400), "{page}");
    assert!(page["gaps"].as_str().unwrap().contains("ring_full"));
    assert_eq!((&page["charts"], &page["overflows"]), (&json!([true, true]), &json!(false)));
    let widths = &page["widths"];
    assert!(widths[0].as_f64() < Some(0.9) && widths[1] == 1 && widths[2] == widths[0], "{widths}");
    assert!(has("zoomed", "spin_leaf") && !has("zoomed", "[sleep]"), "{page}");

    run(&mut tracer("export trace --format flamegraph --time wall -o graph.svg")).exited(0);
    let graph = browse("graph.svg", INSPECT_SVG);
    assert!(graph["widths"][0].as_f64() < Some(0.9) && graph["widths"][1] == 1, "{graph}");
    assert_eq!((&graph["scripts"], &graph["hostile"]), (&json!(1), &json!(2)));
    assert!(graph["subtitle"].as_str().unwrap().starts_with("GAPS: lost"));
}
