//! The series selectors that a query reads, and how far back it reads each.

use std::{panic::catch_unwind, time::Duration};

use promql_parser::{
    label::{METRIC_NAME, MatchOp},
    parser::{AtModifier, Expr, Offset, VectorSelector},
};

/// The syntax tree is dropped recursively, so its depth must be bounded.
const MAX_QUERY_BYTES: usize = 4096;
const DIALECT_KEYWORDS: [&str; 9] =
    ["and", "or", "unless", "offset", "default", "if", "ifnot", "limit", "keep_metric_names"];

#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    /// Without modifiers.
    pub series: VectorSelector,
    /// The sum of its own range and those of the subqueries around it.
    pub range: Duration,
    pub offset: Duration,
    /// A constant replaces it when it has no series, as in `or vector(0)`.
    pub has_fallback: bool,
}

impl Selector {
    /// `None` if it can match several metrics.
    pub fn metric_name(&self) -> Option<&str> {
        let mut matchers = self.series.matchers.matchers.iter();
        let matcher = matchers.find(|matcher| matcher.name == METRIC_NAME && matcher.op == MatchOp::Equal);
        self.series.name.as_deref().or(matcher.map(|matcher| matcher.value.as_str()))
    }
}

pub fn find_selectors(query: &str) -> Vec<Selector> {
    match parse_promql(query) {
        Some(expression) => collect_selectors(&expression),
        None => find_dialect_selectors(query),
    }
}

fn parse_promql(query: &str) -> Option<Expr> {
    // The parser panics on a duration or a timestamp that overflows.
    (query.len() <= MAX_QUERY_BYTES).then(|| catch_unwind(|| promql_parser::parser::parse(query).ok()).ok()?)?
}

fn collect_selectors(root: &Expr) -> Vec<Selector> {
    let mut selectors = Vec::new();
    let mut pending = vec![(root, Duration::ZERO, Duration::ZERO, false)];
    while let Some((expression, mut range, mut offset, has_fallback)) = pending.pop() {
        let (own_range, own_offset, at) = match expression {
            Expr::VectorSelector(series) => (Duration::ZERO, &series.offset, &series.at),
            Expr::MatrixSelector(matrix) => (matrix.range, &matrix.vs.offset, &matrix.vs.at),
            Expr::Subquery(subquery) => (subquery.range, &subquery.offset, &subquery.at),
            _ => (Duration::ZERO, &None, &None),
        };
        // A fixed timestamp does not go stale.
        if matches!(at, Some(AtModifier::At(_))) {
            continue;
        }
        range = range.saturating_add(own_range);
        if let Some(Offset::Pos(own_offset)) = own_offset {
            offset = offset.saturating_add(*own_offset);
        }
        let mut visit = |child, has_fallback| pending.push((child, range, offset, has_fallback));
        let mut record = |series: &VectorSelector| {
            let series = VectorSelector { offset: None, at: None, ..series.clone() };
            selectors.push(Selector { series, range, offset, has_fallback });
        };
        match expression {
            Expr::VectorSelector(series) => record(series),
            Expr::MatrixSelector(matrix) => record(&matrix.vs),
            Expr::Binary(binary) => {
                visit(&binary.rhs, has_fallback);
                let is_or = binary.op.id() == promql_parser::parser::token::T_LOR;
                visit(&binary.lhs, has_fallback || (is_or && is_constant_vector(&binary.rhs)));
            }
            Expr::Aggregate(aggregate) => {
                aggregate.param.iter().chain([&aggregate.expr]).for_each(|child| visit(child, has_fallback));
            }
            Expr::Call(call) => call.args.args.iter().for_each(|argument| visit(argument, has_fallback)),
            Expr::Paren(inner) => visit(&inner.expr, has_fallback),
            Expr::Subquery(inner) => visit(&inner.expr, has_fallback),
            Expr::Unary(inner) => visit(&inner.expr, has_fallback),
            Expr::NumberLiteral(_) | Expr::StringLiteral(_) | Expr::Extension(_) => {}
        }
    }
    selectors
}

fn is_constant_vector(expression: &Expr) -> bool {
    match expression {
        Expr::Paren(inner) => is_constant_vector(&inner.expr),
        expression => matches!(expression, Expr::Call(call) if call.func.name == "vector"),
    }
}

/// For MetricsQL and other dialects, each word is parsed alone. A label then passes for a metric, which is
/// harmless: a metric without samples is never stale.
fn find_dialect_selectors(query: &str) -> Vec<Selector> {
    let words = split_words(query);
    let has_fallback = words.iter().any(|word| ["default", "vector"].contains(word));
    let parse_word = |index: usize| match words[index..] {
        [word, "offset", duration, ..] => parse_promql(&format!("{word} offset {duration}")),
        // Its range may be in the dialect too.
        _ => parse_promql(words[index]).or_else(|| parse_promql(words[index].rsplit_once('[')?.0)),
    };
    let is_candidate = |index: &usize| {
        let mut suffixes = query.split(words[*index]).skip(1);
        !DIALECT_KEYWORDS.contains(&words[*index]) && suffixes.any(|suffix| !suffix.trim_start().starts_with('('))
    };
    let expressions = (0..words.len()).filter(is_candidate).filter_map(parse_word);
    let selectors = expressions.flat_map(|expression| collect_selectors(&expression));
    selectors.map(|selector| Selector { has_fallback, ..selector }).collect()
}

/// Splits at spaces and operators that are outside strings, braces and brackets.
fn split_words(query: &str) -> Vec<&str> {
    let (mut quote, mut is_escaped, mut depth) = (None, false, 0_usize);
    let is_separator = |character: char| {
        match (quote, character) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some('"' | '\''), '\\') => is_escaped = true,
            (Some(opening), _) => quote = (character != opening).then_some(opening),
            (None, '"' | '\'' | '`') => quote = Some(character),
            (None, '{' | '[') => depth += 1,
            (None, '}' | ']') => depth = depth.saturating_sub(1),
            (None, _) => return depth == 0 && !character.is_alphanumeric() && !"_:.".contains(character),
        }
        false
    };
    query.split(is_separator).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_selectors(query: &str) -> Vec<String> {
        let describe = |Selector { series, range, offset, has_fallback }| {
            let fallback = if has_fallback { " fallback" } else { "" };
            format!("{series} {} {}{fallback}", Duration::as_secs(&range), Duration::as_secs(&offset))
        };
        find_selectors(query).into_iter().map(describe).collect()
    }

    #[test]
    fn selectors_have_their_range_offset_and_fallback() {
        for (query, expected) in [
            ("SUM(jobs) WITHOUT (pod) / on(a) group_left(b) job:slots", vec!["jobs 0 0", "job:slots 0 0"]),
            (r#"label_replace(online, "to", "$1", "from", "(.*)") # of the shop"#, vec!["online 0 0"]),
            ("rate(done[5m]) + done offset 1h + done @ 100", vec!["done 300 0", "done 0 3600"]),
            ("max_over_time(sum(rate(jobs[1m]))[5m:1m] offset 10s)", vec!["jobs 360 10"]),
            ("sum(a) + (sum(b) or on() vector(0))", vec!["a 0 0", "b 0 0 fallback"]),
            ("a or b", vec!["a 0 0", "b 0 0"]),
        ] {
            assert_eq!(describe_selectors(query), expected, "{query}");
        }
    }

    #[test]
    fn a_selector_is_printed_with_the_same_matchers() {
        for query in [r#"jobs{a="}\"b",x=~'é|d'}"#, r#"jobs{a=~"b\\.c"}"#, r"jobs{a=~`b\\.c`}", r#"{"a.b",c="d"}"#] {
            let [selector] = &find_selectors(query)[..] else { panic!("{query} has one selector") };
            let printed = selector.series.to_string();
            assert_eq!(find_selectors(&printed)[0].series.to_string(), printed, "{query}");
        }
        assert_eq!(describe_selectors(r#"jobs{a=~"b\\.c"}"#), [r#"jobs{a=~"b\\.c"} 0 0"#]);
    }

    #[test]
    fn selectors_are_found_in_metricsql() {
        for (query, expected) in [
            (r#"sum(jobs{queue="a (b"}) default 0"#, r#"jobs{queue="a (b"} 0 0 fallback"#),
            ("range_median(jobs[5m]) keep_metric_names", "jobs 300 0"),
            ("max_over_time(jobs[5i])", "jobs 0 0"),
            ("median(jobs offset 10m)", "jobs 0 600"),
        ] {
            let actual = describe_selectors(query);
            assert!(actual.iter().any(|selector| selector == expected), "{query}: {actual:?}");
        }
    }

    #[test]
    fn extreme_queries_do_not_panic() {
        let nested = format!("{}jobs{}", "(".repeat(2000), ")".repeat(2000));
        for query in [nested, "-".repeat(4000) + "jobs", "jobs+".repeat(800) + "1"] {
            assert_eq!(describe_selectors(&query)[0], "jobs 0 0");
        }
        for query in ["a @ 1e300 + jobs", "a[99999999999999999999y] + jobs", "a offset 1e300 + jobs", "] jobs é"] {
            assert!(describe_selectors(query).contains(&"jobs 0 0".into()), "{query}");
        }
    }
}
