//! Removes from preprocessed C++ what a kernel doesn't need, and that fails or is slow to compile.
//!
//! A kernel's file often includes PyTorch for the sake of its host code. Without those headers that
//! code doesn't compile, and the kernel doesn't need it to.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

/// A file and a line of it.
pub(super) type Place<'a> = (&'a str, u32);

/// What the preprocessor makes of `__global__`, `__device__` and `__constant__`.
const DEVICE_MARKS: [&str; 3] = [KERNEL_MARK, "((device))", "((constant))"];
const KERNEL_MARK: &str = "((global))";

/// What has been taken out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    DeviceCode,
    /// The statements of a host function, whose loss can't change what a kernel means.
    HostBody,
    Declaration,
}

/// A declaration at the level of a namespace, as offsets in the text.
struct Item {
    /// Its tokens outside all brackets, including each outermost opening bracket.
    words: Vec<Range<usize>>,
    all: Range<usize>,
    /// A function's braces.
    body: Option<Range<usize>>,
}

impl Item {
    /// Whether it defines a host function whose body can't affect device code, as the body of a
    /// `constexpr` or `auto` function can.
    fn is_host_function(&self, text: &[u8]) -> bool {
        let gives_value_or_type = |word: &Range<usize>| {
            matches!(&text[word.clone()], b"constexpr" | b"consteval" | b"auto")
        };
        self.body.is_some()
            && !self.words.iter().any(gives_value_or_type)
            && !is_device_code(&String::from_utf8_lossy(&text[self.all.clone()]))
    }
}

/// Blanks each declaration that has one of `errors` in it. A function with an error in its body
/// keeps its signature, so that no call resolves to another overload. Returns each piece that was
/// removed, with its first error.
pub(super) fn prune<'a>(text: &mut [u8], errors: &HashSet<Place<'a>>) -> Vec<(Piece, Place<'a>)> {
    let (wrong, mut gone) = (lines_of(text, errors), Vec::new());
    let first_error = |range: &Range<usize>| {
        let next = wrong.partition_point(|(line, _)| line.end <= range.start);
        wrong.get(next).filter(|(line, _)| line.start < range.end).map(|&(_, place)| place)
    };
    let is_wrong = |range: &Range<usize>| first_error(range).is_some();
    let mut items: Vec<_> = items(text).into_iter().filter(|item| is_wrong(&item.all)).collect();
    // After an error in a function's signature, the compiler reports spurious errors further on.
    // Host functions are safe to remove anyway, but anything else must wait for the next round.
    let has_bad_signature = |item: &Item| {
        item.body.as_ref().is_some_and(|body| is_wrong(&(item.all.start..body.start)))
    };
    if items.iter().any(|item| has_bad_signature(item) && item.is_host_function(text)) {
        items.retain(|item| item.is_host_function(text));
    } else if let Some(first) = items.iter().position(has_bad_signature) {
        items.truncate(first + 1);
    }
    for Item { all, body, .. } in items {
        let Some(error) = first_error(&all) else { continue };
        let is_device = is_device_code(&String::from_utf8_lossy(&text[all.clone()]));
        // If the signature and the body share the line, the body is removed first.
        let body = body.filter(is_wrong);
        let piece = match (is_device, &body) {
            (true, _) => Piece::DeviceCode,
            (false, Some(_)) => Piece::HostBody,
            (false, None) => Piece::Declaration,
        };
        gone.push((piece, error));
        blank(text, body.clone().unwrap_or(all));
        if let Some(body) = body {
            text[body.start] = b';';
        }
    }
    gone
}

/// Blanks what instantiates kernel templates: explicit instantiations, and the statements of host
/// functions that name one. A launcher's hundreds of variants would take minutes to compile.
pub(super) fn drop_instantiations(text: &mut [u8]) {
    let (mut kernels, mut unwanted) = (HashSet::<&[u8]>::new(), Vec::new());
    for item in items(text) {
        let words: Vec<_> = item.words.iter().map(|word| &text[word.clone()]).collect();
        let code = String::from_utf8_lossy(&text[item.all.clone()]);
        match words[..] {
            [b"template", b"<", ..] if code.contains(KERNEL_MARK) => {
                let parameters = words.windows(2).rfind(|pair| pair[1] == b"(");
                kernels.extend(parameters.map(|pair| pair[0]).filter(|name| is_word(name[0])));
            }
            [b"template", next, ..] | [b"extern", b"template", next, ..] if next != b"<" => {
                let is_kernel =
                    |pair: &[&[u8]]| kernels.contains(pair[0]) && matches!(pair[1], b"<" | b"(");
                unwanted.extend(words.windows(2).any(is_kernel).then_some(item.all));
            }
            [.., b"(", b"{"] if !kernels.is_empty() && item.is_host_function(text) => {
                let body = item.body.filter(|body| {
                    text[body.clone()]
                        .split(|&byte| !is_word(byte))
                        .any(|word| kernels.contains(word))
                });
                unwanted.extend(body.map(|body| body.start + 1..body.end - 1));
            }
            _ => {}
        }
    }
    for range in unwanted {
        blank(text, range);
    }
}

fn is_device_code(code: &str) -> bool {
    DEVICE_MARKS.iter().any(|mark| code.contains(mark))
}

/// Overwrites a range with spaces. Newlines and line markers stay, so that line numbers hold.
fn blank(text: &mut [u8], range: Range<usize>) {
    let mut is_directive = false;
    for at in range {
        is_directive = text[at] != b'\n' && (is_directive || text[at - 1..=at] == *b"\n#");
        if text[at] != b'\n' && !is_directive {
            text[at] = b' ';
        }
    }
}

/// The offsets in `text` of the `wanted` source lines, found from markers such as `# 12 "a.cu"`.
fn lines_of<'a>(text: &[u8], wanted: &HashSet<Place<'a>>) -> Vec<(Range<usize>, Place<'a>)> {
    // A map, so that a lookup by a name in `text` gives a name with the longer lifetime.
    let wanted: HashMap<Place<'_>, Place<'a>> = wanted.iter().map(|&one| (one, one)).collect();
    let (mut found, mut start, mut place) = (Vec::new(), 0, ("", 1));
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let marker = line.strip_prefix(b"# ").and_then(|marker| {
            let (number, rest) = str::from_utf8(marker).ok()?.split_once(" \"")?;
            Some((rest.rsplit_once('"')?.0, number.parse().ok()?))
        });
        if let (None, Some(&error)) = (marker, wanted.get(&place)) {
            found.push((start..start + line.len(), error));
        }
        place = marker.unwrap_or((place.0, place.1.wrapping_add(1)));
        start += line.len();
    }
    found
}

/// Splits the text into declarations, looking inside namespaces and `extern "C"` blocks.
fn items(text: &[u8]) -> Vec<Item> {
    let (mut items, mut depth, mut at) = (Vec::new(), 0usize, 1);
    let (mut start, mut body, mut words) = (None, None, Vec::<&[u8]>::new());
    let mut places = Vec::new();
    while at < text.len() {
        let token = &text[at..at + token_len(text, at)];
        let (first, end) = (at, at + token.len());
        at = end;
        if token[0].is_ascii_whitespace() || token[0] == b'#' {
            continue;
        }
        let is_scope =
            || words.contains(&&b"namespace"[..]) || matches!(words[..], [b"extern", [b'"', ..]]);
        if depth == 0 && (token == b"}" || token == b"{" && is_scope()) {
            (start, body, words, places) = (None, None, Vec::new(), Vec::new());
            continue;
        }
        let from = *start.get_or_insert(first);
        if depth == 0 {
            let is_type =
                words.iter().rev().take_while(|&&word| word != b">").any(|word| is_class_key(word));
            if token == b"{" && words.contains(&&b"("[..]) && !is_type {
                body = Some(first);
            }
            words.push(token);
            places.push(first..end);
        }
        match token {
            b"(" | b"[" | b"{" => depth += 1,
            b")" | b"]" | b"}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 && (token == b";" || token == b"}" && body.is_some()) {
            let body = body.take().map(|open| open..end);
            items.push(Item { words: places, all: from..end, body });
            (start, words, places) = (None, Vec::new(), Vec::new());
        }
    }
    items
}

/// Whether braces that follow this word hold members or values, and not statements.
fn is_class_key(word: &[u8]) -> bool {
    matches!(word, b"struct" | b"class" | b"union" | b"enum")
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The length of the word, number, literal, directive or single byte at `at`.
fn token_len(text: &[u8], at: usize) -> usize {
    let rest = &text[at..];
    let until = |end: &[u8], from: usize| {
        let found = rest[from..].windows(end.len()).position(|window| window == end);
        found.map_or(rest.len(), |offset| from + offset + end.len())
    };
    match rest[0] {
        b'#' if text[at - 1] == b'\n' => until(b"\n", 0),
        b'"' if text[at - 1] == b'R' => {
            let open = until(b"(", 0);
            until(&[b")", &rest[1..(open - 1).max(1)], b"\""].concat(), open)
        }
        quote @ (b'"' | b'\'') => {
            let mut end = 1;
            while end < rest.len() && rest[end] != quote && rest[end] != b'\n' {
                end += 1 + usize::from(rest[end] == b'\\');
            }
            rest.len().min(end + 1)
        }
        first if is_word(first) => rest
            .iter()
            .take_while(|&&byte| is_word(byte) || byte == b'\'' && first.is_ascii_digit())
            .count(),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::mutants;

    #[test]
    fn pruning_damaged_text_only_blanks_it_and_keeps_its_lines() {
        let source = br#"# 1 "a.cu"
namespace n { extern "C" {
template <class T> __attribute__((global)) void k(T x = {}) { f('}', "\"", R"x()")x", 1'0); }
template __attribute__((global)) void k<int>(int);
# 4 "a.cu" 2
struct S { int a[2]; } s;
void run() {
    k<char><<<1, 1>>>(0); }
} }
"#;
        for mutant in mutants(source) {
            let mut text = mutant.clone();
            drop_instantiations(&mut text);
            prune(&mut text, &[("a.cu", 2), ("a.cu", 4), ("a.cu", 6)].into());
            let is_allowed =
                |(&old, &new): (&u8, &u8)| old == new || old != b'\n' && b" ;".contains(&new);
            assert!(mutant.iter().zip(&text).all(is_allowed), "{}", mutant.escape_ascii());
        }
    }

    #[test]
    fn nothing_is_left_to_instantiate_a_kernel() {
        let kept =
            " template <int N = 1> __attribute__((global)) __attribute__((x(N))) void k(int) {}
            constexpr int size() { return sizeof(&k<1>); }
            auto pick() { return k<2>; }
            int other() { return kk; }";
        let gone = "template __attribute__((global)) void k<3>(int);
            extern template void k<4>(int);
            template <int N> void run() { k<N><<<1, 1>>>(0); }";
        let mut text = format!("{kept} {gone}").into_bytes();
        drop_instantiations(&mut text);
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let left = format!("{kept} template <int N> void run() {{ }}");
        assert_eq!(words(str::from_utf8(&text).unwrap()), words(&left));
    }

    #[test]
    fn what_follows_a_bad_signature_waits_for_the_next_round() {
        let left = |head: &str| {
            let mut text =
                format!("# 1 \"a\"\n{head} f(bad x) {{}}\nstruct S {{}};\nvoid g() {{\n}}\n")
                    .into_bytes();
            prune(&mut text, &[("a", 1), ("a", 2), ("a", 4)].into());
            String::from_utf8(text).unwrap().split_whitespace().skip(4).collect::<String>()
        };
        assert_eq!(left("void"), "f(badx);structS{};voidg();");
        assert_eq!(left("__attribute__((device))"), "f(badx);structS{};voidg(){}");
    }

    #[test]
    fn only_what_holds_an_error_goes() {
        let source = "# 1 \"a.cu\"
namespace n { extern \"C\" {
template <class T = int> void f(T x = {}) {
    bad('}', \"}\\\"\", R\"x()\" })x\", 1'0);
# 9 \"a.cu\" 2
}
struct __attribute__((aligned(4))) S {
    bad b; } s;
int kept() { return 0; }
__attribute__((device)) bad g();
} }
";
        let mut text = source.as_bytes().to_vec();
        assert_eq!(prune(&mut text, &[("b.cu", 3)].into()), []);
        let errors = [("a.cu", 3), ("a.cu", 11), ("a.cu", 13)].into();
        let gone = [(Piece::HostBody, 3), (Piece::Declaration, 11), (Piece::DeviceCode, 13)];
        assert_eq!(prune(&mut text, &errors), gone.map(|(piece, line)| (piece, ("a.cu", line))));
        let text = String::from_utf8(text).unwrap();
        assert_eq!(text.lines().count(), source.lines().count());
        assert_eq!(
            text.split_whitespace().collect::<Vec<_>>().join(" "),
            "# 1 \"a.cu\" namespace n { extern \"C\" { template <class T = int> void f(T x = {}) ; \
             # 9 \"a.cu\" 2 int kept() { return 0; } } }"
        );
    }
}
