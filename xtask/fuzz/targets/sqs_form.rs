//! The parameters of SQS's Query protocol.
#![no_main]

use felix_fila_fuzz::seed;
use fila_server::fuzz_sqs_form;

libfuzzer_sys::fuzz_target!(init: seed(inputs), |form: &[u8]| check(form));

/// Saying everything twice changes nothing, while that is within the limit.
fn check(form: &[u8]) {
    let once = fuzz_sqs_form(form);
    if form.len() < 1000 {
        assert_eq!(once, fuzz_sqs_form(&[form, form].join(&b'&')));
    }
}

fn inputs() -> Vec<Vec<u8>> {
    let entry = "SendMessageBatchRequestEntry.1";
    let forms = [
        "Action=CreateQueue&QueueName=q&Attribute.1.Name=DelaySeconds&Attribute.1.Value=1".into(),
        "Action=ReceiveMessage&AttributeName.1=All&MessageAttributeName=a.%2A".into(),
        "Action=TagQueue&Tag.1.Key=k&Tag.1.Value=zo%C3%AB+x&TagKeys=".into(),
        format!(
            "{entry}.Id=a&{entry}.MessageAttribute.1.Name=n&\
             {entry}.MessageAttribute.1.Value.DataType=String"
        ),
    ];
    let forms: Vec<Vec<u8>> = forms.map(String::into_bytes).into();
    assert!(forms.iter().all(|form| fuzz_sqs_form(form).is_some()));
    forms
}
