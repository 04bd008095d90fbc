//! Classifies the errors of cloud stores. object_store gives the details of a failed request only as text, so the
//! matching on that text is gathered here. Check the phrases and the tests whenever object_store is upgraded.

use super::location::Service;

/// Why a request to a bucket failed.
///
/// An `answer` is the reply's error code, or else its HTTP status. Nothing more is taken from the reply, because the
/// rest of its body may echo a key or a token.
#[derive(Debug, PartialEq, Eq)]
pub enum StoreFailure {
    /// The bucket or container does not exist.
    NoBucket,
    /// The store answered 401 or 403.
    Denied { answer: String },
    /// The store answered 400, and the same request would fail again.
    BadRequest { answer: String },
    /// The store answered with some other error, which may pass.
    OtherAnswer { answer: String },
    /// No S3 credentials were configured, and the instance metadata service did not answer.
    NoCredentials,
    /// S3 redirected the request without saying where to, as it does for a bucket in another region.
    WrongRegion,
    /// The request got no answer.
    Unreachable,
    /// The error is none of the above.
    Unknown,
}

impl StoreFailure {
    /// Classifies the text of an error from a bucket of `service`.
    pub fn classify(service: Service, text: &str) -> Self {
        let is_s3 = service == Service::S3;
        let status = http_status(text);
        let answer = match (error_code(text), status) {
            (Some(code), _) => code.to_owned(),
            (None, Some(status)) => format!("HTTP {status}"),
            (None, None) if is_s3 && text.contains("/latest/api/token") => return Self::NoCredentials,
            (None, None) if is_s3 && text.contains("Received redirect without LOCATION") => return Self::WrongRegion,
            (None, None) if text.contains("Error performing") || text.contains("HTTP error") => {
                return Self::Unreachable;
            }
            (None, None) => return Self::Unknown,
        };
        if answer == "NoSuchBucket" || (!is_s3 && answer == "ContainerNotFound") {
            return Self::NoBucket;
        }
        // S3 reports an idle connection with status 400, although a retry may succeed.
        let is_timeout = is_s3 && answer == "RequestTimeout";
        match status {
            Some(401 | 403) => Self::Denied { answer },
            Some(400) if !is_timeout => Self::BadRequest { answer },
            _ => Self::OtherAnswer { answer },
        }
    }
}

/// Why a store will not return an object that it lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectRefusal {
    /// The object is in an archive tier, and has to be restored first.
    Archived,
    /// The credentials are valid, but may not read this object.
    Denied,
    /// The store decompresses the object as it is read, so it can serve no range and states no length.
    Transcoded,
}

/// Returns why a read was refused, if the cause lies with that one object and not with the bucket or the credentials.
pub fn object_refusal(error: &object_store::Error) -> Option<ObjectRefusal> {
    const ARCHIVED: [&str; 3] = ["<Code>InvalidObjectState<", "<Code>BlobArchived<", "<Code>BlobBeingRehydrated<"];
    const NOT_AUTHENTICATED: [&str; 4] = [
        "<Code>InvalidAccessKeyId<",
        "<Code>SignatureDoesNotMatch<",
        "<Code>RequestTimeTooSkewed<",
        "<Code>AuthenticationFailed<",
    ];
    const TRANSCODED: [&str; 2] = ["Received non-partial response", "Content-Length Header missing"];

    let text = error.to_string();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(*phrase));
    if mentions(&ARCHIVED) {
        Some(ObjectRefusal::Archived)
    } else if matches!(error, object_store::Error::PermissionDenied { .. }) && !mentions(&NOT_AUTHENTICATED) {
        Some(ObjectRefusal::Denied)
    } else if mentions(&TRANSCODED) {
        Some(ObjectRefusal::Transcoded)
    } else {
        None
    }
}

/// Finds the error code in the XML body of the reply that `text` quotes.
fn error_code(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once("<Code>")?;
    let (code, _) = rest.split_once("</Code>")?;
    Some(code)
}

fn http_status(text: &str) -> Option<u16> {
    let (_, rest) = text.split_once("status code: ")?;
    rest.get(..3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BARE_REDIRECT: &str = "Generic S3 error: Error performing GET http://localhost/b/a.csv in 2ms - \
        Received redirect without LOCATION, this normally indicates an incorrectly configured region";

    /// Returns object_store's text for a reply with this status and error code.
    fn reply(status: &str, code: &str) -> String {
        format!(
            "Error performing GET http://localhost/b/a.csv in 2ms - Server returned non-2xx status code: {status}: \
             <Error><Code>{code}</Code><Message>a secret</Message></Error>"
        )
    }

    fn classify_reply(service: Service, status: &str, code: &str) -> StoreFailure {
        StoreFailure::classify(service, &reply(status, code))
    }

    fn forbidden(code: &str) -> object_store::Error {
        object_store::Error::PermissionDenied { path: "a.csv".to_owned(), source: reply("403 Forbidden", code).into() }
    }

    fn generic(text: &str) -> object_store::Error {
        object_store::Error::Generic { store: "GCS", source: text.into() }
    }

    #[test]
    fn a_missing_bucket_is_told_from_a_missing_object() {
        assert_eq!(classify_reply(Service::S3, "404 Not Found", "NoSuchBucket"), StoreFailure::NoBucket);
        assert_eq!(classify_reply(Service::Google, "404 Not Found", "NoSuchBucket"), StoreFailure::NoBucket);
        assert_eq!(classify_reply(Service::Azure, "404 Not Found", "ContainerNotFound"), StoreFailure::NoBucket);
        assert_eq!(
            classify_reply(Service::S3, "404 Not Found", "NoSuchKey"),
            StoreFailure::OtherAnswer { answer: "NoSuchKey".to_owned() }
        );
    }

    #[test]
    fn only_the_code_of_a_reply_is_kept() {
        assert_eq!(
            classify_reply(Service::S3, "403 Forbidden", "AccessDenied"),
            StoreFailure::Denied { answer: "AccessDenied".to_owned() }
        );
    }

    #[test]
    fn a_reply_without_a_body_is_known_by_its_status() {
        let text = "Error performing HEAD http://localhost/b/a.csv in 2ms - \
            Server returned non-2xx status code: 401 Unauthorized: ";
        assert_eq!(
            StoreFailure::classify(Service::Azure, text),
            StoreFailure::Denied { answer: "HTTP 401".to_owned() }
        );
        // The conditional delete writes this text itself.
        assert_eq!(
            StoreFailure::classify(Service::S3, "status code: 503"),
            StoreFailure::OtherAnswer { answer: "HTTP 503".to_owned() }
        );
    }

    #[test]
    fn a_timeout_in_s3_is_not_a_bad_request() {
        assert_eq!(
            classify_reply(Service::S3, "400 Bad Request", "RequestTimeout"),
            StoreFailure::OtherAnswer { answer: "RequestTimeout".to_owned() }
        );
        assert_eq!(
            classify_reply(Service::S3, "400 Bad Request", "ExpiredToken"),
            StoreFailure::BadRequest { answer: "ExpiredToken".to_owned() }
        );
    }

    #[test]
    fn a_request_without_an_answer_is_classified_by_its_cause() {
        let no_token = "Generic S3 error: Error performing PUT http://localhost/latest/api/token in 2ms - \
            HTTP error: error sending request";
        let no_server = "Generic S3 error: Error performing GET http://localhost/b/a.csv in 2s, after 5 retries, \
            max_retries: 5, retry_timeout: 60s  - HTTP error: error sending request";
        let cut_short = "Generic S3 error: HTTP error: request or response body error";
        assert_eq!(StoreFailure::classify(Service::S3, no_token), StoreFailure::NoCredentials);
        assert_eq!(StoreFailure::classify(Service::S3, no_server), StoreFailure::Unreachable);
        assert_eq!(StoreFailure::classify(Service::S3, cut_short), StoreFailure::Unreachable);
        assert_eq!(StoreFailure::classify(Service::S3, BARE_REDIRECT), StoreFailure::WrongRegion);
        assert_eq!(StoreFailure::classify(Service::Google, BARE_REDIRECT), StoreFailure::Unreachable);
        assert_eq!(StoreFailure::classify(Service::S3, "Operation not supported: copy"), StoreFailure::Unknown);
    }

    #[test]
    fn an_object_is_blamed_only_for_a_refusal_of_its_own() {
        assert_eq!(object_refusal(&forbidden("InvalidObjectState")), Some(ObjectRefusal::Archived));
        assert_eq!(object_refusal(&generic(&reply("409 Conflict", "BlobArchived"))), Some(ObjectRefusal::Archived));
        assert_eq!(object_refusal(&forbidden("AccessDenied")), Some(ObjectRefusal::Denied));
        assert_eq!(object_refusal(&forbidden("SignatureDoesNotMatch")), None);
        assert_eq!(object_refusal(&generic(&reply("503 Service Unavailable", "SlowDown"))), None);
        for text in
            ["Received non-partial response when range requested", "Content-Length Header missing from response"]
        {
            assert_eq!(object_refusal(&generic(text)), Some(ObjectRefusal::Transcoded), "{text}");
        }
    }
}
