//! The section of flame graphs. It holds only their data, from which `page.js` draws them.

use anyhow::Result;
use maud::{Markup, html};

use tracer_analysis::export::{self, Source};
use tracer_format::text::escape_controls;

/// Returns `None` if every graph would be empty.
pub fn section(source: &Source) -> Result<Option<Markup>> {
    let mut graphs = export::flame_data(source)?;
    if graphs.is_empty() {
        return Ok(None);
    }
    for (name, _) in graphs.iter_mut().flat_map(|graph| &mut graph.names) {
        *name = escape_controls(name).into_owned();
    }
    // The JSON goes into an attribute, where it is escaped like any other value. In a script
    // element it would have to be inserted unescaped, and a name could close that element.
    let json = serde_json::to_string(&graphs)?;
    Ok(Some(html! {
        section #flames data-graphs=(json) {
            header {
                h2 { "Flame graph" }
                span #tabs {}
                input #search type="search" placeholder="Search" aria-label="Search";
            }
            div #flame {}
            p #detail {}
            noscript { "It needs JavaScript." }
        }
    }))
}
