//! Translation of Java regular expressions into the syntax of `fancy-regex`.

use std::fmt::Write;

use fancy_regex::{Regex, RegexBuilder, escape};

/// The maximum number of backtracking steps, which take a few milliseconds. A pattern that exceeds
/// this limit backtracks exponentially.
const BACKTRACK_LIMIT: usize = 1_000_000;

/// In Java these `\p{...}` classes are ASCII-only. In `fancy-regex` they are Unicode or undefined.
const POSIX_CLASS_NAMES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];

/// Compiles `java_pattern` into a regex that matches what `java.util.regex.Pattern` matches.
pub fn compile_java_pattern(java_pattern: &str) -> Result<Regex, String> {
    let mut translator = PatternTranslator { input: java_pattern, ..PatternTranslator::default() };
    while let Some(c) = translator.consume_char() {
        translator.translate_char(c)?;
    }
    RegexBuilder::new(&translator.output)
        .backtrack_limit(BACKTRACK_LIMIT)
        .build()
        .map_err(|error| error.to_string())
}

#[derive(Default)]
struct PatternTranslator<'a> {
    /// The part of the Java pattern that is not yet translated.
    input: &'a str,
    output: String,
    /// The number of open character classes.
    class_depth: usize,
    /// `(?u)`: case-insensitive matching also applies to non-ASCII characters.
    has_unicode_case: bool,
    /// `(?U)`: `\w`, `\d` and `\s` also match non-ASCII characters.
    has_unicode_classes: bool,
}

impl<'a> PatternTranslator<'a> {
    fn consume_char(&mut self) -> Option<char> {
        let c = self.input.chars().next()?;
        self.input = &self.input[c.len_utf8()..];
        Some(c)
    }

    /// Consumes `prefix` if the input starts with it, and returns whether `prefix` was consumed.
    fn consume_prefix(&mut self, prefix: &str) -> bool {
        let Some(remaining_input) = self.input.strip_prefix(prefix) else { return false };
        self.input = remaining_input;
        true
    }

    /// Consumes the input through `terminator`, and returns the text before `terminator`. If
    /// `terminator` does not occur, the entire input is consumed and returned.
    fn consume_until(&mut self, terminator: &str) -> &'a str {
        let (consumed_text, remaining_input) =
            self.input.split_once(terminator).unwrap_or((self.input, ""));
        self.input = remaining_input;
        consumed_text
    }

    fn translate_char(&mut self, c: char) -> Result<(), String> {
        match c {
            '\\' => return self.translate_escape(),
            '[' => {
                self.class_depth += 1;
                let is_negated = self.consume_prefix("^");
                self.output.push_str(if is_negated { "[^" } else { "[" });
                if self.consume_prefix("]") {
                    self.write_literal(']');
                } else if self.input.starts_with(':') {
                    // Java reads `[:alpha:]` as a set of characters. A second colon makes
                    // `fancy-regex` do the same.
                    self.output.push(':');
                }
            }
            ']' if self.class_depth > 0 => {
                self.class_depth -= 1;
                self.output.push(']');
            }
            // Java has no `~~` operator.
            '~' if self.class_depth > 0 => self.write_literal(c),
            '(' if self.class_depth == 0 && self.input.starts_with('?') => self.translate_flags(),
            c if c.is_ascii() => self.output.push(c),
            c => self.write_literal(c),
        }
        Ok(())
    }

    fn write_literal(&mut self, c: char) {
        let code_point = u32::from(c);
        let _ = match c {
            c if c.is_ascii_alphanumeric() => write!(self.output, "{c}"),
            c if c.is_ascii() || self.class_depth > 0 || self.has_unicode_case => {
                write!(self.output, r"\x{{{code_point:x}}}")
            }
            c => write!(self.output, "(?-i:{})", escape(c.encode_utf8(&mut [0; 4]))),
        };
    }

    /// Removes the Java-only flags `d`, `u` and `U` from `(?flags)` and `(?flags:`.
    fn translate_flags(&mut self) {
        let after_flags = self.input[1..].trim_start_matches(|c| "idmsuxU-".contains(c));
        if !after_flags.starts_with([')', ':']) {
            return self.output.push('(');
        }
        let flags = &self.input[1..self.input.len() - after_flags.len()];
        self.input = after_flags;
        let enabled_flags = flags.split('-').next().unwrap_or_default();
        self.has_unicode_case |= enabled_flags.contains(['u', 'U']);
        self.has_unicode_classes |= enabled_flags.contains('U');
        let supported_flags = flags.replace(['d', 'u', 'U'], "");
        let supported_flags = supported_flags.trim_end_matches('-');
        if !(supported_flags.is_empty() && self.consume_prefix(")")) {
            self.output.extend(["(?", supported_flags]);
        }
    }

    /// Translates the escape sequence whose backslash has been consumed.
    fn translate_escape(&mut self) -> Result<(), String> {
        let c = self.consume_char().ok_or("it ends with a backslash")?;
        match c {
            'Q' => self.consume_until(r"\E").chars().for_each(|c| self.write_literal(c)),
            'w' | 'W' | 'd' | 'D' | 's' | 'S' if self.has_unicode_classes => {
                self.output.extend(['\\', c]);
            }
            'w' | 'W' => self.write_class(c, "0-9A-Za-z_"),
            'd' | 'D' => self.write_class(c, "0-9"),
            's' | 'S' => self.write_class(c, r"\x20\t-\r"),
            'h' | 'H' => self.write_class(c, r"\t\x{180e}\p{Zs}"),
            'v' | 'V' => self.write_class(c, r"\n-\r\x{85}\x{2028}\x{2029}"),
            'p' | 'P' if self.consume_prefix("{") => match self.consume_until("}") {
                class_name if POSIX_CLASS_NAMES.contains(&class_name) => {
                    self.write_class(c, &format!("[:{}:]", class_name.to_lowercase()));
                }
                class_name => self.write_class(c, &format!(r"\p{{{class_name}}}")),
            },
            '0' => {
                let max_digits = if self.input.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                let digit_count =
                    self.input.chars().take(max_digits).take_while(|c| c.is_digit(8)).count();
                let (digits, remaining_input) = self.input.split_at(digit_count);
                self.input = remaining_input;
                let code_point =
                    u8::from_str_radix(digits, 8).map_err(|_| r"\0 needs octal digits")?;
                self.write_literal(code_point.into());
            }
            'c' => {
                let letter = self.consume_char().filter(char::is_ascii);
                self.write_literal((letter.ok_or(r"\c needs a letter")? as u8 ^ 64).into());
            }
            'g' | 'K' | 'O' | 'N' | 'U' => return Err(format!(r"\{c} is not supported")),
            c if c.is_ascii_alphanumeric() => self.output.extend(['\\', c]),
            c => self.write_literal(c),
        }
        Ok(())
    }

    /// Writes the character class of `members`, negated if `escape_letter` is upper case.
    fn write_class(&mut self, escape_letter: char, members: &str) {
        self.output.extend([if escape_letter.is_uppercase() { "[^" } else { "[" }, members, "]"]);
        if self.class_depth > 0 && self.consume_prefix("-") {
            self.write_literal('-');
        }
    }
}
