-- Which operator has been warned about which monthly budget. An empty operator stands for the log.
CREATE TABLE budget_warnings (
    month TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    operator TEXT NOT NULL,
    PRIMARY KEY (month, kind, subject, operator)
);
