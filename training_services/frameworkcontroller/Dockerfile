# An image for task roles. Trialyard brings its runner and your code, so only the trial's own libraries go here.
FROM python:3.12-slim
RUN pip install --no-cache-dir tensorflow
USER 1000
