# An image for adaptive trials. AdaptDL's last release is from 2022, and so is this PyTorch.
FROM pytorch/pytorch:1.11.0-cuda11.3-cudnn8-runtime
RUN pip install --no-cache-dir adaptdl==0.2.11
# With `codeDirectory: /app`, trials run this copy. Without it, Trialyard sends the code and these lines can go.
COPY . /app
WORKDIR /app
