//! Makes a task's name from the symbol that `names` has found for it.

use tracer_format::text::functions::without_arguments;

/// Types that begin with these only hold a future.
const HOLDERS: [&str; 5] =
    ["core::ptr::", "core::pin::", "alloc::boxed::", "tokio::runtime::", "tracing::instrument::"];
const MAX_DEPTH: usize = 32;

/// Returns the function that a future comes from, as in `relay::serve`, or else its type.
pub fn task_name(symbol: &str) -> String {
    let mut future = symbol;
    for _ in 0..MAX_DEPTH {
        let plain = without_arguments(future);
        // The body of an async function is a closure within it.
        if let Some((function, _)) = plain.rsplit_once("::{").filter(|_| plain.ends_with('}')) {
            return function.into();
        }
        let holds = HOLDERS.iter().any(|holder| future.starts_with(holder));
        match arguments(future).find(|it| holds || it.contains("::{")) {
            Some(argument) => future = argument,
            None => break,
        }
    }
    without_arguments(future)
}

fn arguments(name: &str) -> impl Iterator<Item = &str> {
    let list = name.split_once('<').and_then(|(_, rest)| rest.strip_suffix('>'));
    let mut depth = 0;
    let ends_argument = move |letter| {
        depth += i32::from("<([".contains(letter)) - i32::from(">)]".contains(letter));
        letter == ',' && depth == 0
    };
    list.map(|list| list.split(ends_argument)).into_iter().flatten().map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::task_name;

    #[test]
    fn a_task_is_named_by_the_function_inside_its_wrappers() {
        let cases = [
            ("relay::serve::{{closure}}", "relay::serve"),
            ("relay::serve<(u8,u8)>::{{closure}}", "relay::serve"),
            ("relay::serve::<u8>::{closure#0}", "relay::serve"),
            ("relay::run::{{closure}}::{{closure}}", "relay::run::{{closure}}"),
            ("<a::Job as b::Run>::run::{{closure}}", "<a::Job as b::Run>::run"),
            ("tokio::runtime::blocking::task::BlockingTask<a::load::{{closure}}>", "a::load"),
            ("util::Map<a::Clock,a::tick::{{closure}}>", "a::tick"),
            ("core::pin::Pin<alloc::boxed::Box<h2::Connection<a::Io,u8>>>", "h2::Connection"),
        ];
        for (future, name) in cases {
            let cell = format!("tokio::runtime::task::core::Cell<{future},a::Arc<b::Handle>>");
            assert_eq!(task_name(future), name);
            assert_eq!(task_name(&format!("core::ptr::drop_in_place<{cell}>")), name);
            assert_eq!(task_name(&format!("core::ptr::drop_in_place::<{cell}>")), name);
        }
    }
}
