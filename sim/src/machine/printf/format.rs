//! C's format strings.

/// Where the values of the conversions come from.
pub(super) trait Arguments {
    type Error;
    /// The next value, of 4 or 8 bytes.
    fn take(&mut self, bytes: usize) -> Result<u64, Self::Error>;
    /// The C string at an address, or its first `limit` bytes.
    fn string(&self, address: u64, limit: Option<usize>) -> Result<Vec<u8>, Self::Error>;
}

/// CUDA takes 32 arguments at most, and prints further conversions as they stand.
const MAX_CONVERSIONS: usize = 32;
const MAX_WIDTH: usize = 4096;

/// `%[flags][width][.precision][length]`
#[derive(Default)]
struct Spec<'a> {
    flags: &'a [u8],
    is_left_aligned: bool,
    width: usize,
    precision: Option<usize>,
    length: &'a [u8],
}

fn take_while<'a>(rest: &mut &'a [u8], set: &[u8]) -> &'a [u8] {
    rest.split_off(..rest.iter().take_while(|byte| set.contains(byte)).count()).unwrap_or_default()
}

pub(super) fn format<A: Arguments>(mut rest: &[u8], arguments: &mut A) -> Result<Vec<u8>, A::Error> {
    let mut text = Vec::new();
    let mut conversions = 0;
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'%' || conversions == MAX_CONVERSIONS {
            text.push(byte);
            continue;
        }
        let start = rest;
        let spec = Spec::parse(&mut rest, arguments)?;
        let conversion = rest.split_off_first().copied().unwrap_or(0);
        let (prefix, body, may_pad_with_zeros) = match conversion {
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                let (prefix, digits) = spec.integer(conversion, arguments.take(if spec.bits() == 64 { 8 } else { 4 })?);
                (prefix, digits.into_bytes(), spec.precision.is_none())
            }
            b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => {
                let value = f64::from_bits(arguments.take(8)?);
                let (prefix, digits) = spec.float(conversion.to_ascii_lowercase(), value);
                let cased = |text: String| if conversion.is_ascii_uppercase() { text.to_uppercase() } else { text };
                (cased(prefix), cased(digits).into_bytes(), value.is_finite())
            }
            b'c' => (String::new(), vec![arguments.take(4)? as u8], false),
            b's' | b'p' => match (conversion, arguments.take(8)?) {
                (b's', 0) => (String::new(), b"(null)".to_vec(), false),
                (b's', address) => (String::new(), arguments.string(address, spec.precision)?, false),
                (_, 0) => (String::new(), b"(nil)".to_vec(), false),
                (_, address) => (String::new(), format!("{address:#x}").into_bytes(), false),
            },
            _ => {
                text.push(b'%');
                text.extend(if conversion == b'%' { &[] } else { &start[..start.len() - rest.len()] });
                continue;
            }
        };
        conversions += 1;
        let padding = |byte| vec![byte; spec.width.saturating_sub(prefix.len() + body.len())];
        text.extend(match (spec.is_left_aligned, spec.has(b'0') && may_pad_with_zeros) {
            (true, _) => [prefix.as_bytes(), &body, &padding(b' ')].concat(),
            (false, true) => [prefix.as_bytes(), &padding(b'0'), &body].concat(),
            (false, false) => [&padding(b' '), prefix.as_bytes(), &body].concat(),
        });
    }
    Ok(text)
}

impl<'a> Spec<'a> {
    fn parse<A: Arguments>(rest: &mut &'a [u8], arguments: &mut A) -> Result<Self, A::Error> {
        let mut number = |rest: &mut &[u8]| match rest.strip_prefix(b"*") {
            Some(after) => {
                *rest = after;
                arguments.take(4).map(|bits| bits as i32)
            }
            None => Ok(take_while(rest, b"0123456789")
                .iter()
                .fold(0i32, |n, digit| n.saturating_mul(10).saturating_add((digit - b'0').into()))),
        };
        let flags = take_while(rest, b"-+ #0");
        let width = number(rest)?;
        let precision = if take_while(rest, b".").is_empty() { -1 } else { number(rest)? };
        Ok(Self {
            flags,
            is_left_aligned: width < 0 || flags.contains(&b'-'),
            width: MAX_WIDTH.min(width.unsigned_abs() as usize),
            precision: usize::try_from(precision).ok().map(|precision| precision.min(MAX_WIDTH)),
            length: take_while(rest, b"hlzjtL"),
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    fn bits(&self) -> u32 {
        match self.length {
            b"" => 32,
            b"h" => 16,
            b"hh" => 8,
            _ => 64,
        }
    }

    fn sign(&self, negative: bool) -> String {
        let sign = if negative {
            "-"
        } else if self.has(b'+') {
            "+"
        } else if self.has(b' ') {
            " "
        } else {
            ""
        };
        sign.into()
    }

    /// The prefix and the digits of an integer conversion.
    fn integer(&self, conversion: u8, bits: u64) -> (String, String) {
        let unused_bits = 64 - self.bits();
        let signed = (bits << unused_bits) as i64 >> unused_bits;
        let unsigned = bits << unused_bits >> unused_bits;
        let marked = |mark: &str| if self.has(b'#') && unsigned != 0 { mark.into() } else { String::new() };
        let (prefix, digits) = match conversion {
            b'u' => (String::new(), unsigned.to_string()),
            b'o' => (String::new(), format!("{}{unsigned:o}", marked("0"))),
            b'x' => (marked("0x"), format!("{unsigned:x}")),
            b'X' => (marked("0X"), format!("{unsigned:X}")),
            _ => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
        };
        if unsigned == 0 && self.precision == Some(0) {
            return (prefix, String::new());
        }
        (prefix, format!("{digits:0>0$}", self.precision.unwrap_or(1)))
    }

    /// The prefix and the digits of a floating-point conversion, in lower case.
    fn float(&self, conversion: u8, value: f64) -> (String, String) {
        let sign = self.sign(value.is_sign_negative());
        let x = value.abs();
        let precision = self.precision.unwrap_or(6);
        let scientific = |precision: usize| {
            let text = format!("{x:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), exponent.parse::<i32>().unwrap_or(0))
        };
        let with_exponent = |(digits, exponent): (String, i32)| (digits, format!("e{exponent:+03}"));
        let (mut digits, exponent) = match conversion {
            _ if !x.is_finite() => return (sign, if x.is_nan() { "nan" } else { "inf" }.into()),
            b'a' => return (sign + "0x", self.hexadecimal(x)),
            b'f' => (format!("{x:.precision$}"), String::new()),
            b'e' => with_exponent(scientific(precision)),
            _ => match (precision.max(1) - 1, scientific(precision.max(1) - 1).1) {
                (last, exponent) if (-4..=last as i32).contains(&exponent) => {
                    (format!("{x:.0$}", (last as i32 - exponent) as usize), String::new())
                }
                (last, _) => with_exponent(scientific(last)),
            },
        };
        match (self.has(b'#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if conversion == b'g' => {
                digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len())
            }
            _ => {}
        }
        (sign, digits + &exponent)
    }

    fn hexadecimal(&self, x: f64) -> String {
        let biased = (x.to_bits() >> 52) as i32;
        let kept = self.precision.unwrap_or(13).min(13);
        let significand = x.to_bits() & ((1 << 52) - 1) | u64::from(biased > 0) << 52;
        let rounded = (significand as f64 / (1u64 << (4 * (13 - kept))) as f64).round_ties_even() as u64;
        let digits = format!("{rounded:00$x}", kept + 1);
        let fraction = self
            .precision
            .map_or(digits[1..].trim_end_matches('0').into(), |wanted| format!("{:0<wanted$}", &digits[1..]));
        let point = if fraction.is_empty() && !self.has(b'#') { "" } else { "." };
        format!("{}{point}{fraction}p{:+}", &digits[..1], if x == 0.0 { 0 } else { biased.max(1) - 1023 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Arguments for Vec<u64> {
        type Error = ();

        fn take(&mut self, _: usize) -> Result<u64, ()> {
            Ok(self.remove(0))
        }

        fn string(&self, _: u64, limit: Option<usize>) -> Result<Vec<u8>, ()> {
            Ok(b"lane"[..limit.unwrap_or(4)].to_vec())
        }
    }

    fn check(pattern: &str, arguments: &[u64], expected: &str) {
        assert_eq!(String::from_utf8(format(pattern.as_bytes(), &mut arguments.to_vec()).unwrap()).unwrap(), expected);
    }

    #[test]
    fn integers_and_text_are_printed_as_in_c() {
        check("%d|%5d|%-5d|%05d|%+.3d|% d", &[0xffff_ffff, 42, 42, 0xffff_ffd6, 7, 7], "-1|   42|42   |-0042|+007| 7");
        check(
            "%u %#x %X %#o %lld %hhd %.0d|",
            &[0xffff_ffff, 255, 255, 8, u64::MAX, 0x180, 0],
            "4294967295 0xff FF 010 -1 -128 |",
        );
        check("%c%6s%.2s %s %p %*d 100%% %y", &[65, 1, 1, 0, 256, 3, 5], "A  lanela (null) 0x100   5 100% %y");
    }

    #[test]
    fn floats_are_printed_as_in_c() {
        let floats = |values: &[f64]| values.iter().map(|x| x.to_bits()).collect::<Vec<_>>();
        check(
            "%f %.0f %08.2f %e %E",
            &floats(&[1.5, 2.5, -1.125, 12345.678, 1e-100]),
            "1.500000 2 -0001.12 1.234568e+04 1.000000E-100",
        );
        check(
            "%g %g %g %g %.3g %#g",
            &floats(&[100000.0, 1e6, 0.0001, 1e-5, 999.9, 1.0]),
            "100000 1e+06 0.0001 1e-05 1e+03 1.00000",
        );
        check(
            "%a %.1a %a %05f %F",
            &floats(&[3.0, 1.09375, 0.0, f64::INFINITY, f64::NAN]),
            "0x1.8p+1 0x1.2p+0 0x0p+0   inf NAN",
        );
    }
}
