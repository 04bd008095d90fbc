//! Reads the events by which S3 announces objects: its own, those wrapped by SNS, and those of EventBridge.

use serde_json::Value;

#[derive(Debug, PartialEq, Eq)]
pub struct Announced {
    pub bucket: String,
    pub key: String,
}

/// Returns the objects that a message may be about, or `None` if it is no event of S3.
pub fn announced_in(message: &str) -> Option<Vec<Announced>> {
    let mut event: Value = serde_json::from_str(message).ok()?;
    if let Some(wrapped) = event["Message"].as_str().filter(|_| event["Type"] == "Notification") {
        event = serde_json::from_str(wrapped).ok()?;
    }
    if event["Event"] == "s3:TestEvent" || event["Type"] == "SubscriptionConfirmation" {
        return Some(Vec::new());
    }
    let object = |detail: &Value| {
        Some(Announced {
            bucket: detail["bucket"]["name"].as_str()?.to_owned(),
            key: detail["object"]["key"].as_str()?.to_owned(),
        })
    };
    let decoded = |object: &Announced| Announced {
        bucket: object.bucket.clone(),
        key: percent_encoding::percent_decode_str(&object.key.replace('+', " ")).decode_utf8_lossy().into_owned(),
    };
    if event["source"] == "aws.s3" {
        // Not every sender encodes the key here, and a look at a key that does not exist does no harm.
        let object = object(&event["detail"])?;
        let mut spellings = vec![decoded(&object), object];
        spellings.dedup();
        spellings.retain(|_| event["detail-type"] != "Object Deleted");
        return Some(spellings);
    }
    let is_removal = |record: &&Value| {
        record["eventName"].as_str().is_some_and(|name| name.contains("Removed") || name.contains("Expiration"))
    };
    event["Records"]
        .as_array()?
        .iter()
        .filter(|record| !is_removal(record))
        .map(|record| Some(decoded(&object(&record["s3"])?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_decoded_in_every_kind_of_event() {
        let detail = json!({"bucket": {"name": "b"}, "object": {"key": "in/a+b%2Bc.csv"}});
        let own = json!({"Records": [{"eventName": "ObjectCreated:Put", "s3": detail}]});
        let wrapped = json!({"Type": "Notification", "Message": own.to_string()});
        for event in [own, wrapped, json!({"source": "aws.s3", "detail": detail})] {
            assert_eq!(
                announced_in(&event.to_string()).unwrap()[0],
                Announced { bucket: "b".into(), key: "in/a b+c.csv".into() }
            );
        }
        assert_eq!(announced_in(r#"{"Event": "s3:TestEvent"}"#), Some(Vec::new()));
        assert_eq!(announced_in(r#"{"Records": [1]}"#), None);
    }
}
