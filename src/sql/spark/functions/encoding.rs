//! The functions that turn bytes and numbers into text, and back.

use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Call, Function, Value, fixed, planned};
use crate::error::{Result, excerpt};
use crate::sql::spark::cast::utf8;
use crate::sql::spark::fail;
use crate::sql::spark::types::Type::{Binary, Long, Text};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
/// Spark writes base64 as in an e-mail, where a line of 76 characters holds this many bytes.
const BYTES_PER_LINE: usize = 57;

pub const FUNCTIONS: &[Function] = &[
    fixed("bin", &[Long], Text, |a| Ok(format!("{:b}", a[0].int()).into())),
    planned("hex", 1..=1, |call| match call.type_of(0) {
        DataType::Utf8 | DataType::Binary => {
            call.per_row(&[Binary], Text, |a| Ok(hex::encode_upper(a[0].bytes()).into()))
        }
        _ => call.per_row(&[Long], Text, |a| Ok(format!("{:X}", a[0].int()).into())),
    }),
    fixed("unhex", &[Text], Binary, |a| Ok(hex::decode("0".repeat(a[0].text().len() % 2) + a[0].text()).ok().into())),
    fixed("base64", &[Binary], Text, |a| {
        Ok(Vec::from_iter(a[0].bytes().chunks(BYTES_PER_LINE).map(|line| BASE64.encode(line))).join("\r\n").into())
    }),
    fixed("unbase64", &[Text], Binary, |a| {
        let digits =
            a[0].text().replace(|character: char| !character.is_ascii_alphanumeric() && !"+/=".contains(character), "");
        BASE64.decode(digits).map(Value::from).or_else(|_| fail(format!("`{}` is not base64", excerpt(a[0].text()))))
    }),
    planned("encode", 2..=2, |call| {
        require_utf8(&call)?;
        call.per_row(&[Text], Binary, |a| Ok(a[0].bytes().into()))
    }),
    planned("decode", 2..=2, |call| {
        require_utf8(&call)?;
        call.per_row(&[Binary, Text], Text, |a| utf8(a[0].bytes()))
    }),
    fixed("url_encode", &[Text], Text, |a| {
        Ok(String::from_iter(url::form_urlencoded::byte_serialize(a[0].bytes())).into())
    }),
    fixed("url_decode", &[Text], Text, |a| {
        let text = a[0].text().replace('+', " ");
        if !text.split('%').skip(1).all(|escape| escape.get(..2).is_some_and(|digits| hex::decode(digits).is_ok())) {
            return fail(format!("`{}` has a `%` without two hexadecimal digits", excerpt(a[0].text())));
        }
        Ok(percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into_owned().into())
    }),
];

fn require_utf8(call: &Call) -> Result<()> {
    match call.constant(1, Text)?.text() {
        charset if charset.eq_ignore_ascii_case("utf-8") => Ok(()),
        charset => fail(format!("`{}` supports only UTF-8, not `{}`", call.name, excerpt(charset))),
    }
}
